#include "backends/cpu/collectives/network_group.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace sailfin::cpu {
namespace {

using Sizes = std::vector<std::size_t>;

/// Some rows of the shared tokens, in the order in which they travel.
struct Shipment {
  std::vector<std::int64_t> rows;
  /// The bytes for each rank, or from it.
  Sizes sizes;
};

class NetworkGroup final : public CpuGroup {
 public:
  NetworkGroup(const Membership& membership, std::shared_ptr<Link> link)
      : CpuGroup(membership), link_(std::move(link)) {}

 private:
  template <typename SizeOf>
  Sizes list_sizes(const SizeOf& size_of_rank) const {
    Sizes sizes(size);
    for (int peer = 0; peer < size; ++peer) sizes[peer] = size_of_rank(peer);
    return sizes;
  }

  Matrix run_sum(const Processor& processor, const Matrix& partial, bool /*is_exact*/) override {
    const bool is_small = partial.bytes() <= kSmallSumBytes;
    const Range own = is_small ? Range{0, partial.rows} : slice_of(partial.rows, rank, size);
    const Matrix sum = partial.slice(own.first, own.count);
    const Sizes addend_sizes(size, sum.bytes());
    const Matrix addends = matrix_in(received_, size * own.count, partial.columns);
    const auto add_up = [&] {
      for_each_row(processor.pool, sum, [&](std::int64_t row) {
        const auto addend = [&](int peer) { return row_of(addends, peer * own.count + row); };
        sum_rows(processor.kernels, size, addend, sum.columns, row_of(sum, row));
      });
    };
    if (is_small) {
      // An all-gather would pass around a ring, which takes a round trip for each rank.
      std::byte* const copies = sent_.bytes(size * sum.bytes());
      for (int peer = 0; peer < size; ++peer) {
        std::copy_n(static_cast<std::byte*>(sum.data), sum.bytes(), copies + peer * sum.bytes());
      }
      link_->all_to_all(copies, addend_sizes, addends.data, addend_sizes);
      add_up();
    } else {
      const Sizes slice_sizes = list_sizes(
          [&](int peer) { return slice_of(partial.rows, peer, size).count * partial.row_bytes(); });
      link_->all_to_all(partial.data, slice_sizes, addends.data, addend_sizes);
      add_up();
      link_->all_gather(partial.data, slice_sizes);
    }
    return partial;
  }

  enum class Side : std::uint8_t { kOwner, kDestination };

  /// The rows that pass between this rank, on that side, and each of the others.
  Shipment list_rows(const SharedTokens& tokens, Side side, std::size_t row_bytes) const {
    Shipment shipment = {.sizes = Sizes(size)};
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      const Range rows = rows_of(tokens, side == Side::kOwner ? rank : peer);
      for (std::int64_t row = rows.first; row < rows.end(); ++row) {
        if (!is_bound_for(tokens, row, side == Side::kOwner ? peer : rank)) continue;
        shipment.rows.push_back(row);
        shipment.sizes[peer] += row_bytes;
      }
    }
    return shipment;
  }

  /// Sends some rows of the matrix, and returns those that came.
  Matrix exchange(ThreadPool& pool, const Matrix& matrix, const Shipment& outgoing,
                  const Shipment& incoming) {
    const Matrix sent = matrix_in(sent_, std::ssize(outgoing.rows), matrix.columns);
    const Matrix received = matrix_in(received_, std::ssize(incoming.rows), matrix.columns);
    for_each_row(pool, sent, [&](std::int64_t i) {
      std::copy_n(row_of(matrix, outgoing.rows[i]), matrix.columns, row_of(sent, i));
    });
    link_->all_to_all(sent.data, outgoing.sizes, received.data, incoming.sizes);
    return received;
  }

  void run_dispatch(const Processor& processor, const DispatchArgs& args) override {
    const auto gather = [&](void* data, std::size_t row_bytes) {
      link_->all_gather(data,
                        list_sizes([&](int peer) { return args.tokens.rows[peer] * row_bytes; }));
    };
    gather(args.tokens.destinations, sizeof(std::int32_t));
    gather(args.logits.data, args.logits.row_bytes());
    const Matrix& hidden = args.hidden;
    const Shipment incoming = list_rows(args.tokens, Side::kDestination, hidden.row_bytes());
    const Matrix received = exchange(
        processor.pool, hidden, list_rows(args.tokens, Side::kOwner, hidden.row_bytes()), incoming);
    for_each_row(processor.pool, received, [&](std::int64_t i) {
      std::copy_n(row_of(received, i), hidden.columns, row_of(hidden, incoming.rows[i]));
    });
  }

  void run_combine(const Processor& processor, const CombineArgs& args) override {
    const Matrix& partials = args.partials;
    const Matrix received = exchange(
        processor.pool, partials, list_rows(args.tokens, Side::kDestination, partials.row_bytes()),
        list_rows(args.tokens, Side::kOwner, partials.row_bytes()));

    const Range own = rows_of(args.tokens, rank);
    std::vector<const float*> addends(own.count * size);
    std::int64_t next = 0;
    for (int peer = 0; peer < size; ++peer) {
      for (std::int64_t i = 0; i < own.count; ++i) {
        if (!is_bound_for(args.tokens, own.first + i, peer)) continue;
        addends[i * size + peer] =
            peer == rank ? row_of(partials, own.first + i) : row_of(received, next++);
      }
    }
    for_rows(processor.pool, {0, own.count}, partials.columns, [&](std::int64_t i) {
      const auto addend = [&](int peer) { return addends[i * size + peer]; };
      sum_rows(processor.kernels, size, addend, partials.columns, row_of(args.output, i));
    });
  }

  void run_join(const Processor& processor, const JoinColumnsArgs& args) override {
    const std::int64_t rows = args.input.rows;
    const Sizes sent_sizes =
        list_sizes([&](int peer) { return peer == 0 ? args.input.bytes() : 0; });
    const Sizes received_sizes = list_sizes(
        [&](int peer) { return rank == 0 ? rows * args.widths[peer] * sizeof(float) : 0; });
    const Matrix received = matrix_in(received_, rank == 0 ? rows : 0, args.output.columns);
    link_->all_to_all(args.input.data, sent_sizes, received.data, received_sizes);
    if (rank != 0) return;
    join_rows(processor.pool, args, [&](int peer) {
      return row_of(received, 0) +
             rows * std::reduce(args.widths.begin(), args.widths.begin() + peer);
    });
  }

  void run_broadcast(std::span<std::int32_t> values) override {
    link_->broadcast(values.data(), values.size_bytes());
  }

  static Matrix matrix_in(Scratch& scratch, std::int64_t rows, std::int64_t columns) {
    return {scratch.floats(rows * columns), DType::kFloat32, rows, columns};
  }

  std::shared_ptr<Link> link_;
  Scratch sent_;
  Scratch received_;
};

}  // namespace

std::unique_ptr<Group> create_network_group(const Membership& membership,
                                            std::shared_ptr<Link> link) {
  return std::make_unique<NetworkGroup>(membership, std::move(link));
}

}  // namespace sailfin::cpu
