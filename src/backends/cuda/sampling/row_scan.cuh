#pragma once

// What one block needs to search one row of logits.

#include <cmath>
#include <cstdint>

#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

inline constexpr int kSamplerThreads = 1024;

/// A row of logits, or its tokens from `first` up to `size`. Thread t owns the t-th of them, and
/// each kSamplerThreads-th after it.
struct LogitRow {
  const float* logits;
  int size;
  int first = 0;

  /// Calls visit(token, logit) for this thread's tokens, in order.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    constexpr int kLoadsInFlight = 16;
    for (int start = first + threadIdx.x; start < size; start += kLoadsInFlight * kSamplerThreads) {
      float batch[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (start + i * kSamplerThreads < size) batch[i] = logits[start + i * kSamplerThreads];
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (start + i * kSamplerThreads < size) visit(start + i * kSamplerThreads, batch[i]);
      }
    }
  }
};

/// A value and a token in one number, which is larger for a larger value and then for a lower id.
/// NaN ranks above all, and zero stands for no token.
using Ranked = unsigned long long;

inline constexpr std::uint32_t kFloatSign = 0x8000'0000;

__device__ __forceinline__ Ranked rank(float value, int token) {
  // Adding zero makes -0 into +0, and any NaN into the positive one.
  const std::uint32_t bits = __float_as_uint(__fadd_rn(value, 0));
  const std::uint32_t ordered = (bits & kFloatSign) != 0 ? ~bits : bits | kFloatSign;
  return Ranked{ordered} << 32 | ~static_cast<std::uint32_t>(token);
}

__device__ __forceinline__ int token_of(Ranked ranked) {
  return ~static_cast<std::uint32_t>(ranked);
}

__device__ __forceinline__ float value_of(Ranked ranked) {
  const std::uint32_t ordered = ranked >> 32;
  return __uint_as_float((ordered & kFloatSign) != 0 ? ordered & ~kFloatSign : ~ordered);
}

__device__ __forceinline__ Ranked own_best(const LogitRow& row) {
  Ranked best = 0;
  row.for_each([&](int token, float logit) { best = max(best, rank(logit, token)); });
  return best;
}

/// Every thread gets the result.
template <typename T, typename Combine>
__device__ __forceinline__ T reduce_block(T value, const Combine& combine) {
  static_assert(kSamplerThreads == kWarpSize * kWarpSize, "one lane for each warp's result");
  __shared__ T warp_results[kWarpSize];
  const auto reduce_warp = [&] {
    for (int step = 1; step < kWarpSize; step *= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
    }
  };
  reduce_warp();
  if (threadIdx.x % kWarpSize == 0) warp_results[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = warp_results[threadIdx.x % kWarpSize];
  __syncthreads();
  reduce_warp();
  return value;
}

__device__ __forceinline__ Ranked best_in_block(Ranked own) {
  return reduce_block(own, [](Ranked a, Ranked b) { return max(a, b); });
}

template <typename T>
__device__ __forceinline__ T sum_in_block(T own) {
  return reduce_block(own, [](T a, T b) { return a + b; });
}

/// The sum of `own` over this thread and all before it.
__device__ __forceinline__ unsigned long long running_sum_in_block(unsigned long long own) {
  __shared__ unsigned long long warp_sums[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  for (unsigned step = 1; step < kWarpSize; step *= 2) {
    const unsigned long long before = __shfl_up_sync(kAllLanes, own, step);
    if (lane >= step) own += before;
  }
  if (lane == kWarpSize - 1) warp_sums[warp] = own;
  __syncthreads();
  unsigned long long earlier = lane < warp ? warp_sums[lane] : 0;
  __syncthreads();
  for (int step = 1; step < kWarpSize; step *= 2) {
    earlier += __shfl_xor_sync(kAllLanes, earlier, step);
  }
  return earlier + own;
}

}  // namespace sailfin::cuda
