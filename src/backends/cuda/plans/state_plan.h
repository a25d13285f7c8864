#pragma once

// How a step's recurrent layers are divided among thread blocks:
//
//   StatePlanHeader | StateSpan..., longest first | ChunkName...

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cuda/plans/tuning.h"
#include "ops/delta_net.h"

namespace sailfin::cuda {

// The only DeltaNetShape that has kernels.
inline constexpr int kDeltaDim = 128;
inline constexpr int kDeltaTaps = 4;
/// The value heads of one key head.
inline constexpr int kMostDeltaGroup = 8;

inline constexpr int kChunkRows = 64;

struct alignas(16) StatePlanHeader {
  std::int32_t spans = 0;
  /// So many of the first spans go through the tensor cores, chunk by chunk.
  std::int32_t chunked_spans = 0;
  std::int32_t chunks = 0;
};

struct alignas(8) ChunkName {
  std::int32_t span = 0;
  std::int32_t index = 0;
};

/// Rows `begin` up to `end` of a span.
struct ChunkRange {
  int begin = 0;
  int end = 0;

  SAILFIN_HOST_DEVICE int rows() const { return end - begin; }
};

/// A span's chunks. One of them ends at its snapshot, which only the device can place.
class ChunkCuts {
 public:
  /// `position` is that of the span's first row.
  SAILFIN_HOST_DEVICE ChunkCuts(const StateSpan& span, int position) : rows_(span.rows) {
    const int offset = span.snapshot_position - position;
    if (span.snapshot != kNoState && offset > 0 && offset <= rows_) snapshot_ = offset;
  }

  /// The rows before the snapshot, or zero if the span takes none.
  SAILFIN_HOST_DEVICE int snapshot() const { return snapshot_; }

  /// Past the last chunk it has no rows.
  SAILFIN_HOST_DEVICE ChunkRange chunk(int index) const {
    const int after = index - ceil_div(snapshot_, kChunkRows);
    const int limit = after < 0 ? snapshot_ : rows_;
    const int begin = after < 0 ? index * kChunkRows : snapshot_ + after * kChunkRows;
    return {std::min(begin, limit), std::min(begin + kChunkRows, limit)};
  }

 private:
  int rows_;
  int snapshot_ = 0;
};

/// What a chunked span leaves in scratch memory between its two kernels: three arrays of
/// [head][row of the step].
struct ChunkScratch {
  /// For each key head: [query | key], convolved and of length one.
  static constexpr int kKeyRowBytes = 2 * kDeltaDim * 2;
  /// For each value head: the row of [T | P], as delta_net/chunk_scan.cuh names them.
  static constexpr int kMixRowBytes = 2 * kChunkRows * 2;
  /// For each value head: the decay from the chunk's start, and that to its end.
  static constexpr int kDecayRowBytes = 16;

  ChunkScratch(const DeltaNetShape& shape, std::int64_t rows)
      : mixes(rows * shape.key_heads * kKeyRowBytes),
        decays(mixes + rows * shape.value_heads * kMixRowBytes),
        end(decays + rows * shape.value_heads * kDecayRowBytes) {}

  // Offsets. The queries and keys come first.
  std::int64_t mixes;
  std::int64_t decays;
  std::int64_t end;
};

int most_chunks(const StepLimits& limits);
std::size_t state_plan_size(const StepLimits& limits);
/// Throws Error if the plan has too little room.
void write_state_plan(const Tuning& tuning, std::span<const StateSpan> spans,
                      std::span<std::byte> plan);

}  // namespace sailfin::cuda
