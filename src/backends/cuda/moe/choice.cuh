#pragma once

// A warp chooses a token's experts. Every kernel must choose the same ones, so the additions are
// spelled in a way that the compiler cannot fuse with a product in one kernel and not in another.

#include "backends/cuda/moe/routing.h"
#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

struct Choice {
  int expert;
  float weight;
};

/// Orders as the floats do, above 0 for any. NaN counts as the lowest.
__device__ __forceinline__ unsigned sorting_key(float value) {
  constexpr unsigned kSign = 0x8000'0000;
  const unsigned bits = __float_as_uint(value + 0.0F);
  return isnan(value) ? 1 : (bits & kSign) != 0 ? ~bits : bits | kSign;
}

/// Lane l holds the scores of experts l, l + 32, and so on. Those past the last are zero.
template <int kCount>
__device__ __forceinline__ void find_scores(const Routing& routing, const float* logits,
                                            float (&scores)[kCount]) {
  float largest = -INFINITY;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int expert = i * kWarpSize + threadIdx.x % kWarpSize;
    scores[i] = expert < routing.experts.value ? logits[expert] : -INFINITY;
  }
  if (routing.logit_bias != nullptr) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int expert = i * kWarpSize + threadIdx.x % kWarpSize;
      if (expert < routing.experts.value) scores[i] += routing.logit_bias[expert];
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) largest = fmaxf(largest, scores[i]);
  const bool is_softmax = routing.scoring == Scoring::kSoftmax;
  if (is_softmax) largest = max_lanes(largest);
  float total = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    scores[i] = is_softmax ? expf(scores[i] - largest) : 1 / __fadd_rn(1, expf(-scores[i]));
    total = __fadd_rn(total, scores[i]);
  }
  if (!is_softmax) return;
  const float factor = 1 / sum_lanes(total);
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] *= factor;
}

/// Lane j gets the token's choice j.
template <int kCount>
__device__ __forceinline__ Choice choose(const Routing& routing, const float* logits) {
  const int lane = threadIdx.x % kWarpSize;
  float scores[kCount];
  find_scores(routing, logits, scores);
  unsigned keys[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int expert = i * kWarpSize + lane;
    const bool is_real = expert < routing.experts.value;
    const bool has_bias = is_real && routing.selection_bias != nullptr;
    keys[i] = is_real
                  ? sorting_key(__fadd_rn(scores[i], has_bias ? routing.selection_bias[expert] : 0))
                  : 0;
  }
  Choice choice = {};
  float total = 0;
  for (int round = 0; round < routing.top_k; ++round) {
    unsigned key = keys[0];
    Choice own = {lane, scores[0]};
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
      if (keys[i] > key) own = {i * kWarpSize + lane, scores[i]};
      key = max(key, keys[i]);
    }
    const bool is_best = key == __reduce_max_sync(kAllLanes, key);
    const int expert = __reduce_min_sync(kAllLanes, is_best ? own.expert : kMostExperts);
    const float score = __shfl_sync(kAllLanes, own.weight, expert);
#pragma unroll
    for (int i = 0; i < kCount; ++i) keys[i] = i * kWarpSize + lane == expert ? 0 : keys[i];
    if (lane == round) choice = {expert, score};
    total += score;
  }
  constexpr float kSmallestTotal = 1e-30F;
  choice.weight *= routing.scale / (routing.renormalizes ? fmaxf(total, kSmallestTotal) : 1);
  if (routing.expert_scales != nullptr) choice.weight *= routing.expert_scales[choice.expert];
  return choice;
}

/// Calls `function.operator()<kCount>()` with a count that covers the experts.
template <typename Function>
void with_scores_per_lane(const Routing& routing, const Function& function) {
  if (routing.experts.value <= kWarpSize) {
    function.template operator()<1>();
  } else if (routing.experts.value <= 4 * kWarpSize) {
    function.template operator()<4>();
  } else {
    function.template operator()<kMostExperts / kWarpSize>();
  }
}

}  // namespace sailfin::cuda
