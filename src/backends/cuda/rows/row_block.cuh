#pragma once

// For kernels in which one block holds one row, or each team of a block does.

#include "backends/cuda/ptx/fp8.cuh"
#include "backends/cuda/ptx/hopper.cuh"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {

/// RowList::used. Only after the wait for the predecessor.
__device__ __forceinline__ int used_rows(const RowList& rows) {
  return rows.used == nullptr ? rows.count : *rows.used;
}

struct WholeBlock {
  __device__ static unsigned first_warp() { return 0; }
  __device__ static void sync() { __syncthreads(); }
};

/// One of Grid::teams, which need not keep in step with the others.
struct BlockTeam {
  /// A block has 16 barriers.
  static constexpr int kMost = 8;

  __device__ static unsigned first_warp() { return threadIdx.y * (blockDim.x / kWarpSize); }
  __device__ static void sync() { sync_named(1 + threadIdx.y, blockDim.x); }
};

/// Zero must leave the combination as it is. `kUse` tells apart the calls of one kernel. The team
/// must sync before it repeats one.
template <int kUse, typename Team, typename CombineLanes>
__device__ __forceinline__ float combine_block(float value, const CombineLanes& combine_lanes) {
  __shared__ float all_results[kWarpSize];
  float* warp_results = all_results + Team::first_warp();
  const unsigned lane = threadIdx.x % kWarpSize;
  value = combine_lanes(value);
  if (lane == 0) warp_results[threadIdx.x / kWarpSize] = value;
  Team::sync();
  return combine_lanes(lane < blockDim.x / kWarpSize ? warp_results[lane] : 0);
}

template <typename Team = WholeBlock>
__device__ __forceinline__ float sum_block(float value) {
  return combine_block<0, Team>(value, [](float own) { return sum_lanes(own); });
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
template <typename Team = WholeBlock>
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
      largest = combine_block<1, Team>(largest, [](float own) { return max_lanes(own); });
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
