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

/// The float that has that key.
__device__ __forceinline__ float value_of_key(unsigned key) {
  constexpr unsigned kSign = 0x8000'0000;
  return __uint_as_float((key & kSign) != 0 ? key & ~kSign : ~key);
}

/// A token's experts, best first. Lane l holds experts l, l + 32, and so on. Kernels that are
/// short of registers leave out groups of experts.
template <int kCount, bool kMayGroup>
class Ranking {
 public:
  __device__ __forceinline__ Ranking(const Routing& routing, const float* logits) {
    load(routing, logits, -INFINITY, values);
    if (routing.logit_bias != nullptr) add(routing, routing.logit_bias, values);
    if (!ranks_logits(routing)) find_scores(routing);
    float ranked[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) ranked[i] = values[i];
    if (routing.selection_bias != nullptr) add(routing, routing.selection_bias, ranked);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      keys_[i] = expert(i) < routing.experts.value ? sorting_key(ranked[i]) : 0;
    if (kMayGroup && routing.groups > 0) drop_groups(routing);
  }

  /// A softmax keeps the order, so it can wait until few are left.
  static __device__ bool ranks_logits(const Routing& routing) {
    return routing.scoring == Scoring::kSoftmax && routing.selection_bias == nullptr &&
           (!kMayGroup || routing.groups == 0);
  }

  __device__ __forceinline__ int take_best() {
    unsigned key = keys_[0];
    int own = expert(0);
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
      if (keys_[i] > key) own = expert(i);
      key = max(key, keys_[i]);
    }
    const bool is_best = key == __reduce_max_sync(kAllLanes, key);
    const int best = __reduce_min_sync(kAllLanes, is_best ? own : kMostExperts);
#pragma unroll
    for (int i = 0; i < kCount; ++i) keys_[i] = expert(i) == best ? 0 : keys_[i];
    return best;
  }

  /// Each lane may ask for another.
  __device__ __forceinline__ float value_of(int wanted) const {
    float value = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float other = __shfl_sync(kAllLanes, values[i], wanted);
      if (wanted / kWarpSize == i) value = other;
    }
    return value;
  }

  /// The denominator of the softmax of `values`.
  __device__ __forceinline__ float sum_powers(float largest) const {
    float total = 0;
#pragma unroll
    for (const float value : values) total = __fadd_rn(total, expf(value - largest));
    return sum_lanes(total);
  }

  /// Logits if it ranks those, and else scores.
  float values[kCount];

 private:
  static __device__ int expert(int i) { return i * kWarpSize + threadIdx.x % kWarpSize; }

  static __device__ __forceinline__ void load(const Routing& routing, const float* all,
                                              float absent, float (&own)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      own[i] = expert(i) < routing.experts.value ? all[expert(i)] : absent;
  }

  static __device__ __forceinline__ void add(const Routing& routing, const float* all,
                                             float (&sums)[kCount]) {
    float terms[kCount];
    load(routing, all, 0, terms);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = __fadd_rn(sums[i], terms[i]);
  }

  /// Lane g finds the rank of group g.
  __device__ __forceinline__ void drop_groups(const Routing& routing) {
    const int lane = threadIdx.x % kWarpSize;
    const unsigned size = routing.experts.value / routing.groups;
    unsigned own_sum = 0;
#pragma unroll 2
    for (int group = 0; group < routing.groups; ++group) {
      unsigned first = 0;
      unsigned second = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const unsigned key = expert(i) - group * size < size ? keys_[i] : 0;
        second = max(second, min(first, key));
        first = max(first, key);
      }
      const unsigned best = __reduce_max_sync(kAllLanes, first);
      const bool gave_best = lane == __ffs(__ballot_sync(kAllLanes, first == best)) - 1;
      const unsigned next = __reduce_max_sync(kAllLanes, gave_best ? second : first);
      if (lane == group) own_sum = sorting_key(__fadd_rn(value_of_key(best), value_of_key(next)));
    }
    int rank = 0;
#pragma unroll 4
    for (int group = 0; group < routing.groups; ++group) {
      const unsigned sum = __shfl_sync(kAllLanes, own_sum, group);
      rank += sum > own_sum || (sum == own_sum && group < lane) ? 1 : 0;
    }
    const unsigned kept = __ballot_sync(kAllLanes, rank < routing.top_groups);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (keys_[i] != 0 && (kept >> expert(i) / size & 1) == 0) keys_[i] = 0;
    }
  }

  __device__ __forceinline__ void find_scores(const Routing& routing) {
    if (routing.scoring == Scoring::kSigmoid) {
#pragma unroll
      for (float& value : values) value = __fdividef(1, __fadd_rn(1, expf(-value)));
      return;
    }
    float largest = -INFINITY;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, value);
    largest = max_lanes(largest);
    const float factor = __fdividef(1, sum_powers(largest));
#pragma unroll
    for (float& value : values) value = expf(value - largest) * factor;
  }

  unsigned keys_[kCount];
};

/// Lane j gets the token's choice j, if that is below Routing::choices().
template <int kCount, bool kMayGroup = true>
__device__ __forceinline__ Choice choose(const Routing& routing, const float* logits) {
  const int lane = threadIdx.x % kWarpSize;
  const float shared_logit =
      routing.shared == SharedWeight::kGated ? logits[routing.experts.value] : INFINITY;
  Ranking<kCount, kMayGroup> ranking(routing, logits);
  int expert = 0;
#pragma unroll 1
  for (int round = 0; round < routing.top_k; ++round) {
    const int best = ranking.take_best();
    if (lane == round) expert = best;
  }
  float scale = routing.scale;
  if (routing.expert_scales != nullptr) scale *= routing.expert_scales[expert];
  float score = ranking.value_of(expert);
  float total = 1;
  if (ranking.ranks_logits(routing)) {
    const float largest = __shfl_sync(kAllLanes, score, 0);
    score = expf(score - largest);
    if (!routing.renormalizes) total = ranking.sum_powers(largest);
  }
  if (routing.renormalizes) total = sum_lanes(lane < routing.top_k ? score : 0);
  constexpr float kSmallestTotal = 1e-30F;
  if (lane == routing.top_k)
    return {routing.experts.value, __fdividef(1, 1 + __expf(-shared_logit))};
  return {expert, score * __fdividef(scale, fmaxf(total, kSmallestTotal))};
}

/// Calls `function.operator()<kCount>()` with a count that covers the experts.
#pragma nv_exec_check_disable
template <typename Function>
SAILFIN_HOST_DEVICE void with_scores_per_lane(const Routing& routing, const Function& function) {
  if (routing.experts.value <= kWarpSize) {
    function.template operator()<1>();
  } else if (routing.experts.value <= 4 * kWarpSize) {
    function.template operator()<4>();
  } else if (routing.experts.value <= 8 * kWarpSize) {
    function.template operator()<8>();
  } else {
    function.template operator()<kMostExperts / kWarpSize>();
  }
}

}  // namespace sailfin::cuda
