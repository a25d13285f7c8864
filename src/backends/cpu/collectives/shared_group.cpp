#include "backends/cpu/collectives/shared_group.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/collectives/row_codec.h"

namespace sailfin::cpu {
namespace {

class SharedGroup final : public CpuGroup {
 public:
  SharedGroup(const Membership& membership, std::shared_ptr<Meeting> meeting,
              const MeshOptions& options)
      : CpuGroup(membership),
        meeting_(std::move(meeting)),
        compression_(options.compression),
        lossy_codec_(options.compression, options.type) {}

 private:
  Matrix run_sum(const Processor& processor, const Matrix& partial, bool is_exact) override {
    if (!is_exact && compression_.applies_to(partial.rows, partial.columns)) {
      const std::size_t row_bytes = lossy_codec_.bytes_of(partial.columns);
      std::byte* const message = scratch_.bytes(partial.rows * row_bytes);
      for_each_row(processor.pool, partial, [&](std::int64_t row) {
        lossy_codec_.encode(row_of(partial, row), partial.columns, message + row * row_bytes);
      });
      sum_by_slices(processor, lossy_codec_, message, partial);
    } else if (partial.bytes() > kSmallSumBytes) {
      sum_by_slices(processor, RowCodec(), static_cast<std::byte*>(partial.data), partial);
    } else {
      return sum_whole(processor, partial);
    }
    return partial;
  }

  Matrix sum_whole(const Processor& processor, const Matrix& partial) {
    Matrix sum = partial;
    sum.data = scratch_.bytes(partial.bytes());
    meeting_->open(rank, {partial.data});
    sum_rows(
        processor.kernels, size, [&](int peer) { return meeting_->shown_by<float>(peer); },
        sum.rows * sum.columns, row_of(sum, 0));
    meeting_->sync();
    return sum;
  }

  /// Each rank replaces a slice of its message with the sum, and then decodes all ranks' slices.
  void sum_by_slices(const Processor& processor, const RowCodec& codec, std::byte* message,
                     const Matrix& sum) {
    const std::size_t row_bytes = codec.bytes_of(sum.columns);
    meeting_->open(rank, {message});
    for_rows(processor.pool, slice_of(sum.rows, rank, size), sum.columns, [&](std::int64_t row) {
      sum_encoded_row(processor.kernels, codec, message, row * row_bytes, sum.columns);
    });
    meeting_->sync();
    for (int peer = 0; peer < size; ++peer) {
      const auto* source = meeting_->shown_by<std::byte>(peer);
      if (source == sum.data) continue;
      for_rows(processor.pool, slice_of(sum.rows, peer, size), sum.columns, [&](std::int64_t row) {
        codec.decode(source + row * row_bytes, sum.columns, row_of(sum, row));
      });
    }
    meeting_->sync();
  }

  void sum_encoded_row(const Kernels& kernels, const RowCodec& codec, std::byte* message,
                       std::size_t row_offset, std::int64_t width) const {
    constexpr std::int64_t kChunk = std::int64_t{32} * RowCodec::kBlockValues;
    std::array<float, kChunk> addend;
    std::array<float, kChunk> sum;
    for (std::int64_t first = 0; first < width; first += kChunk) {
      const std::int64_t length = std::min(kChunk, width - first);
      const std::size_t offset = row_offset + codec.bytes_of(first);
      const auto decode = [&](int peer) {
        codec.decode(meeting_->shown_by<std::byte>(peer) + offset, length, addend.data());
        return addend.data();
      };
      sum_rows(kernels, size, decode, length, sum.data());
      codec.encode(sum.data(), length, message + offset);
    }
  }

  void run_dispatch(const Processor& processor, const DispatchArgs& args) override {
    enum Shown : std::uint8_t { kDestinations, kLogits, kHidden };
    meeting_->open(rank, {args.tokens.destinations, args.logits.data, args.hidden.data});
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      const auto fetch = [&](Shown shown, const Matrix& matrix, std::int64_t row) {
        std::copy_n(meeting_->shown_by<float>(peer, shown) + row * matrix.columns, matrix.columns,
                    row_of(matrix, row));
      };
      const Range rows = rows_of(args.tokens, peer);
      for_rows(processor.pool, rows, args.hidden.columns, [&](std::int64_t row) {
        args.tokens.destinations[row] = meeting_->shown_by<std::int32_t>(peer, kDestinations)[row];
        fetch(kLogits, args.logits, row);
        if (is_bound_for(args.tokens, row, rank)) fetch(kHidden, args.hidden, row);
      });
    }
    meeting_->sync();
  }

  void run_combine(const Processor& processor, const CombineArgs& args) override {
    const Range own = rows_of(args.tokens, rank);
    const std::int64_t width = args.partials.columns;
    meeting_->open(rank, {args.partials.data});
    for_rows(processor.pool, own, width, [&](std::int64_t row) {
      const auto partial = [&](int peer) {
        return is_bound_for(args.tokens, row, peer) ? meeting_->shown_by<float>(peer) + row * width
                                                    : nullptr;
      };
      sum_rows(processor.kernels, size, partial, width, row_of(args.output, row - own.first));
    });
    meeting_->sync();
  }

  void run_join(const Processor& processor, const JoinColumnsArgs& args) override {
    meeting_->open(rank, {args.input.data});
    if (rank == 0) {
      join_rows(processor.pool, args, [&](int peer) { return meeting_->shown_by<float>(peer); });
    }
    meeting_->sync();
  }

  void run_broadcast(std::span<std::int32_t> values) override {
    meeting_->open(rank, {values.data()});
    if (rank != 0) std::copy_n(meeting_->shown_by<std::int32_t>(0), values.size(), values.begin());
    meeting_->sync();
  }

  std::shared_ptr<Meeting> meeting_;
  Compression compression_;
  RowCodec lossy_codec_;
  Scratch scratch_;
};

}  // namespace

std::unique_ptr<Group> create_shared_group(const Membership& membership,
                                           std::shared_ptr<Meeting> meeting,
                                           const MeshOptions& options) {
  return std::make_unique<SharedGroup>(membership, std::move(meeting), options);
}

}  // namespace sailfin::cpu
