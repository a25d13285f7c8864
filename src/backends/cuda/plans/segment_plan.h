#pragma once

// Deterministic attention. A query's keys fall into segments whose bounds depend on nothing but the
// keys' positions. Each segment is attended to from scratch, and the results are added up from the
// first to the last. So one warp can take all of a row's segments, or each can have a warp of its
// own, and the bits are the same.

#include <cstdint>
#include <span>
#include <vector>

#include "backends/cuda/plans/attention_plan.h"

namespace sailfin::cuda {

/// The keys that share one step of the softmax. Segments are made of whole ones.
inline constexpr int kSoftmaxTiles = 2;
inline constexpr int kSoftmaxKeys = kSoftmaxTiles * kKeyTile;
inline constexpr int kShortestSegment = 256;
/// Later segments are longer, so that a row has few to add up.
inline constexpr int kSegmentsPerDoubling = 16;

/// Two such blocks fill the shared memory of a Hopper multiprocessor, and one that of an Ada's.
inline constexpr int kSegmentWarps = 3;
inline constexpr int kResidentSegmentBlocks = 2;
/// With wide heads, a block is one warp, and three of them do.
SAILFIN_HOST_DEVICE constexpr int segment_warps(int head_dim) {
  return head_dim == kWideHead ? 1 : kSegmentWarps;
}
/// For all bundles of heads together. It is many times the number of warps.
inline constexpr int kSegmentPartials = 8192;

/// The end of the segment that holds `key`.
SAILFIN_HOST_DEVICE constexpr int segment_end(int key) {
  int length = kShortestSegment;
  while (key / (2 * kSegmentsPerDoubling) >= length) length *= 2;
  return (key | (length - 1)) + 1;
}

/// What a warp does for one bundle of heads: all the keys of some rows, or one segment of them.
struct alignas(8) SegmentRun {
  DecodeSequence keys;
  /// Partials count for one bundle here.
  DecodePiece piece;
};

/// The runs of `rows`, longest first. They are at most kSegmentPartials / bundles more than those.
std::vector<SegmentRun> plan_segment_runs(std::span<const DecodeSequence> rows, int bundles,
                                          const Gpu& gpu);

}  // namespace sailfin::cuda
