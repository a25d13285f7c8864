#pragma once

// The arithmetic of deterministic attention (plans/segment_plan.h), which its prefill and its
// decoding share. No product here may be fused at the compiler's choice.

#include "backends/cuda/attention/sinks.cuh"
#include "backends/cuda/attention/warp_attention.cuh"
#include "backends/cuda/plans/segment_plan.h"

namespace sailfin::cuda {

/// How a segment's sum joins that of the segments before it. An empty one changes nothing.
struct SegmentBlend {
  float earlier_weight;
  float weight;

  __device__ __forceinline__ float operator()(float earlier, float sum) const {
    return __fmaf_rn(sum, weight, __fmul_rn(earlier, earlier_weight));
  }
};

/// One query's largest score and sum of weights, over the segments so far.
struct SegmentScale {
  float largest = kLowestScore;
  float total = 0;

  __device__ __forceinline__ SegmentBlend add(const SegmentScale& segment) {
    const float next = fmaxf(largest, segment.largest);
    const SegmentBlend blend = {fast_exp2(largest - next), fast_exp2(segment.largest - next)};
    largest = next;
    total = blend(total, segment.total);
    return blend;
  }
};

/// What a WarpAttention has found in the segments so far.
template <typename T, int kDim, bool kIsFp8>
struct SegmentSums {
  using Attention = WarpAttention<T, kDim, kIsFp8>;

  /// Wide heads leave no registers for the sums. An unknown index moves them to local memory.
  static __device__ __forceinline__ int place(int sum) {
    int zero = 0;
    if constexpr (kDim == kWideHead) asm("" : "+r"(zero));
    return zero + sum;
  }

  float sums[kDim / 2] = {};
  SegmentScale scales[2];

  /// Leaves `attention` ready for the next segment.
  __device__ __forceinline__ void end_segment(Attention& attention) {
    SegmentBlend blends[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      auto& softmax = attention.softmax;
      blends[half] = scales[half].add({softmax.largest[half], sum_lanes<4>(softmax.total[half])});
      softmax.largest[half] = kLowestScore;
      softmax.total[half] = 0;
    }
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) {
      sums[place(i)] = blends[half_of(i)](sums[place(i)], attention.output[i]);
      attention.output[i] = 0;
    }
  }

  __device__ __forceinline__ void copy_to(float (&output)[kDim / 2]) const {
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) output[i] = sums[place(i)];
  }

  /// `find_head(half)` gives the query head of that half.
  template <typename FindHead>
  __device__ __forceinline__ void normalize(const AttentionArgs& args, float (&output)[kDim / 2],
                                            const FindHead& find_head) const {
    const auto factor_of = [&](int half) {
      auto [largest, total] = scales[half];
      return output_factor<T, kDim, kIsFp8>(args, largest, total, [&] { return find_head(half); });
    };
    const float factors[] = {factor_of(0), factor_of(1)};
#pragma unroll
    for (int i = 0; i < kDim / 2; ++i) output[i] = sums[place(i)] * factors[half_of(i)];
  }
};

}  // namespace sailfin::cuda
