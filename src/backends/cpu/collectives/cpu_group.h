#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "backends/cpu/collectives/alarm.h"
#include "backends/cpu/operations.h"
#include "core/range.h"
#include "ops/group.h"

namespace sailfin::cpu {

/// One rank's place in a group.
struct Membership {
  int rank = 0;
  int size = 0;
  const Kernels* kernels = nullptr;
  std::shared_ptr<Alarm> alarm;
};

/// What all transports share: it queues each call on its stream, and fails the mesh if one throws.
class CpuGroup : public Group {
 public:
  explicit CpuGroup(const Membership& membership);

  void add_norm(const Context& context, const AddNormArgs& args, bool is_exact) final;
  void dispatch(const Context& context, const DispatchArgs& args) final;
  void combine(const Context& context, const CombineArgs& args) final;
  void join_columns(const Context& context, const JoinColumnsArgs& args) final;
  void broadcast(const Context& context, std::span<std::int32_t> values) final;

 private:
  // These run at once, and have some rows.

  /// Returns the sum in the order of the ranks, in the partial or in the group's own memory.
  virtual Matrix run_sum(const Processor& processor, const Matrix& partial, bool is_exact) = 0;
  virtual void run_dispatch(const Processor& processor, const DispatchArgs& args) = 0;
  virtual void run_combine(const Processor& processor, const CombineArgs& args) = 0;
  virtual void run_join(const Processor& processor, const JoinColumnsArgs& args) = 0;
  virtual void run_broadcast(std::span<std::int32_t> values) = 0;

  void queue(const Context& context, std::function<void(const Processor&)> work);

  const Kernels& kernels_;
  std::shared_ptr<Alarm> alarm_;
};

/// Up to this size, all ranks add up all of a message, which saves them a round of waiting.
inline constexpr std::size_t kSmallSumBytes = std::size_t{32} << 10;

/// The rows of a larger message that a rank adds up.
inline Range slice_of(std::int64_t rows, int rank, int size) {
  const std::int64_t first = rows * rank / size;
  return {first, rows * (rank + 1) / size - first};
}

Range rows_of(const SharedTokens& tokens, int rank);

inline bool is_bound_for(const SharedTokens& tokens, std::int64_t row, int rank) {
  const std::int32_t destinations = tokens.destinations[row];
  return destinations != kNoCacheSlot && (destinations & destination_bit(rank)) != 0;
}

/// Adds up `row(0)` to `row(count - 1)`, in that order and but for those that are null. The sum
/// may be one of them.
template <typename Row>
void sum_rows(const Kernels& kernels, int count, const Row& row, std::int64_t width, float* sum) {
  constexpr std::int64_t kChunk = 1024;
  std::array<float, kChunk> chunk;
  for (std::int64_t first = 0; first < width; first += kChunk) {
    const std::int64_t length = std::min(kChunk, width - first);
    std::fill_n(chunk.begin(), length, 0);
    for (int i = 0; i < count; ++i) {
      if (const float* values = row(i)) kernels.add(values + first, length, chunk.data());
    }
    std::copy_n(chunk.begin(), length, sum + first);
  }
}

/// Fills the first rank's output. `input_of(rank)` is where that rank's input starts.
template <typename InputOf>
void join_rows(ThreadPool& pool, const JoinColumnsArgs& args, const InputOf& input_of) {
  for_each_row(pool, args.output, [&](std::int64_t row) {
    float* target = row_of(args.output, row);
    for (int rank = 0; rank < std::ssize(args.widths); ++rank) {
      target = std::copy_n(input_of(rank) + row * args.widths[rank], args.widths[rank], target);
    }
  });
}

}  // namespace sailfin::cpu
