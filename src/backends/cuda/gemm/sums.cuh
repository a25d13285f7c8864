#pragma once

// What happens to a warp's sums between the main loop and the epilogue. They are laid out as in
// wgmma.cuh.

#include "backends/cuda/plans/mixed_layout.h"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda {

/// The scales of this thread's two rows in the strip at `warp_row`, of a weight with `rows` rows.
__device__ __forceinline__ float2 load_row_scales(const float* scales, int warp_row, int rows) {
  if (warp_row >= rows) return {};
  const int row = warp_row + threadIdx.x % kWarpSize / 4;
  return {scales[row], scales[row + 8]};
}

template <int kCount>
__device__ __forceinline__ void clear_sums(float (&sums)[kCount]) {
#pragma unroll
  // NOLINTNEXTLINE(modernize-loop-convert): as in pin_registers.
  for (int i = 0; i < kCount; ++i) sums[i] = 0;
  pin_registers(sums);
}

template <int kCount>
__device__ __forceinline__ void scale_rows(float (&sums)[kCount], float2 scales) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] *= i % 4 < 2 ? scales.x : scales.y;
}

template <int kCount>
__device__ __forceinline__ void add_scaled(float (&sums)[kCount], const float (&part)[kCount],
                                           float2 scales) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    sums[i] = fmaf(part[i], i % 4 < 2 ? scales.x : scales.y, sums[i]);
}

__device__ __forceinline__ void add_to(float* four, const float4& part) {
  four[0] += part.x;
  four[1] += part.y;
  four[2] += part.z;
  four[3] += part.w;
}

/// The first `slices` x `threads` threads of a block multiplied other columns of the same tile.
struct Slices {
  int slices;
  int threads;
  int barrier;

  /// Leaves the totals with the first slice. `buffer` may be in use until all have called this.
  template <int kCount>
  __device__ __forceinline__ void add_up(float (&sums)[kCount], SharedAddress buffer) const {
    auto* parts = static_cast<float4*>(__cvta_shared_to_generic(buffer));
    const int others = (slices - 1) * threads;
    const int own = static_cast<int>(threadIdx.x) - threads;
    sync_named(barrier, slices * threads);
    if (own >= 0) {
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        parts[i / 4 * others + own] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
      }
    }
    sync_named(barrier, slices * threads);
    if (own >= 0) return;
#pragma unroll 1
    for (int slice = 1; slice < slices; ++slice) {
      const int other = (slice - 1) * threads + threadIdx.x;
#pragma unroll
      for (int i = 0; i < kCount; i += 4) add_to(&sums[i], parts[i / 4 * others + other]);
    }
  }
};

}  // namespace sailfin::cuda
