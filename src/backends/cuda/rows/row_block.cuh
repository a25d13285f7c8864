#pragma once

// For kernels in which one block holds one row.

#include "backends/cuda/ptx/fp8.cuh"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {

/// Zero must leave the combination as it is. `kUse` tells apart the calls of one kernel.
template <int kUse, typename CombineLanes>
__device__ __forceinline__ float combine_block(float value, const CombineLanes& combine_lanes) {
  __shared__ float warp_results[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  value = combine_lanes(value);
  if (lane == 0) warp_results[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return combine_lanes(lane < blockDim.x / kWarpSize ? warp_results[lane] : 0);
}

__device__ __forceinline__ float sum_block(float value) {
  return combine_block<0>(value, [](float own) { return sum_lanes(own); });
}

__device__ __forceinline__ float largest_of(const Floats& values, float earlier) {
  for (const float value : values.at) earlier = fmaxf(earlier, fabsf(value));
  return earlier;
}

/// The scale that the weight fixes for the expert's input, or zero.
__device__ __forceinline__ float fixed_scale(const Fp8Rows& rows, int expert) {
  return rows.fixed_scales == nullptr ? 0 : rows.fixed_scales[expert];
}

/// Rounds the block's row to FP8.
class RowQuantizer {
 public:
  /// For the whole block. A `scale` of zero asks for the one that fits the row, and `largest` is
  /// the greatest magnitude among this thread's values.
  __device__ RowQuantizer(const Fp8Rows& rows, std::int64_t row, float scale, float largest)
      : codes_(reinterpret_cast<uint2*>(static_cast<std::byte*>(rows.codes.data) +
                                        row * rows.codes.columns)) {
    constexpr float kLargestCode = 448;
    constexpr float kSmallestRange = 0x1p-60F;
    if (scale == 0) {
      largest = combine_block<1>(largest, [](float own) { return max_lanes(own); });
      scale = fmaxf(largest, kSmallestRange) / kLargestCode;
    }
    if (threadIdx.x == 0) rows.scales[row] = scale;
    factor_ = 1 / scale;
  }

  __device__ __forceinline__ void store(int vector, const Floats& values) const {
    codes_[vector] = pack_codes(values, factor_);
  }

 private:
  uint2* codes_;
  float factor_;
};

}  // namespace sailfin::cuda
