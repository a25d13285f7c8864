#pragma once

// How hopper_spans.cu merges a unit that was cut. Its partials are too many for the block that
// finishes last, so the last few blocks wait for each other at their ends, and each merges an equal
// part. The others leave, and the next kernel can start to prefetch.

#include "backends/cuda/attention/hopper_span_loaders.cuh"

namespace sailfin::cuda::spans {

struct SpanParams : DecodeParams {
  /// Whether all blocks run at once. If they may not, none may wait, and the last merges alone.
  bool has_every_sm;
};

inline constexpr int kComputeThreads = kComputeWarps * kWarpSize;
/// It is in the warp that is least likely to have quads to merge.
inline constexpr int kCountingThread = kComputeThreads - 1;
/// A thread merges four quads at once if they have up to this many pieces, and otherwise one.
inline constexpr int kFewPieces = 4;

/// As DecodeParams::slot_of. A constant stride spares the merge most of its addresses.
template <int kDim, int kQueries>
__device__ __forceinline__ float* slot_of(const DecodeParams& params, const Piece& piece, int index,
                                          int query) {
  return slot_at<kDim>(params.scratch.partials,
                       (piece.place.first_partial + index) * kQueries + query);
}

__device__ __forceinline__ void sync_compute_warps() { sync_named(1, kComputeThreads); }

/// One of `parts` blocks merges its quads of a unit: kAtOnce in a thread, of up to kPieces each,
/// or of any number if that is zero.
template <typename T, int kDim, bool kIsFp8, int kQueries, int kAtOnce, int kPieces>
__device__ __forceinline__ void merge_quads(const DecodeParams& params, const Piece& piece,
                                            int part, int parts) {
  constexpr int kStride = kQueries * slot_floats(kDim);
  const int end = piece.queries() * Quad<kDim>::kPerHead;
  const int step = parts * kComputeThreads;
  const int first = (threadIdx.x / kWarpSize * parts + part) * kWarpSize + threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int index = first; index < end; index += kAtOnce * step) {
    Quad<kDim> quads[kAtOnce];
    T* heads[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      quads[i] = Quad<kDim>(index + i * step < end ? index + i * step : index);
      const float* slot = slot_of<kDim, kQueries>(params, piece, 0, quads[i].query());
      heads[i] = head_in<T, kDim>(params.args.output, piece.bundle, quads[i].query());
      if constexpr (kPieces == 0) {
        quads[i].merge_global(slot, kStride, piece.place.count);
      } else {
        quads[i].template merge_up_to<kPieces>(slot, kStride, piece.place.count);
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (index + i * step < end)
        quads[i].template store_output<kIsFp8>(params.args, params.scratch, heads[i]);
    }
  }
}

/// If the piece was among the last to arrive, waits for the rest and merges a part. Each such block
/// counts itself a second time once it has seen them all, and the last one clears the counter.
template <typename T, int kDim, bool kIsFp8, int kQueries>
__device__ __forceinline__ void merge_if_late(const SpanParams& params, const Piece& piece,
                                              const int& ticket) {
  const int count = piece.place.count;
  if (count == 1) return;
  const int quads = piece.queries() * Quad<kDim>::kPerHead;
  // So many that each reads at most 32 KiB, given up to 16 pieces.
  const int wanted = count <= kFewPieces ? ceil_div(quads * count, 2048) : ceil_div(quads, 128);
  const int mergers = min(wanted, params.has_every_sm ? count : 1);
  if (threadIdx.x == kCountingThread && ticket >= count - mergers) {
    int* arrivals = params.arrivals_of(piece.place);
    for (int seen = ticket + 1; seen < count;) seen = load_acquired(arrivals);
    atomicInc(reinterpret_cast<unsigned*>(arrivals), count + mergers - 1);
  }
  sync_compute_warps();
  const int part = ticket - (count - mergers);
  if (part < 0) return;
  if (count <= kFewPieces) {
    merge_quads<T, kDim, kIsFp8, kQueries, 4, kFewPieces>(params, piece, part, mergers);
  } else if (count <= kShortContextPieces) {
    merge_quads<T, kDim, kIsFp8, kQueries, 1, kShortContextPieces>(params, piece, part, mergers);
  } else {
    merge_quads<T, kDim, kIsFp8, kQueries, 1, 0>(params, piece, part, mergers);
  }
}

}  // namespace sailfin::cuda::spans
