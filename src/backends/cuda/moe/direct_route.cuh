#pragma once

// With very few tokens, experts need neither a kernel that routes nor a sort. Each choice is a
// segment of its own, whose place is its index, and each block of a GEMM finds its expert itself.

#include "backends/cuda/gemm/skinny_gemm.h"
#include "backends/cuda/moe/choice.cuh"
#include "ops/step.h"

namespace sailfin::cuda {

__device__ __forceinline__ bool is_padding(const DirectRouting& direct, int token) {
  return direct.cache_slots != nullptr && direct.cache_slots[token] == kNoCacheSlot;
}

/// For a block of each choice. That of a token's first writes all of the token's.
__device__ __forceinline__ void write_direct_routes(const DirectRouting& direct) {
  const Routing& routing = direct.routing;
  if (blockIdx.y % routing.choices() != 0 || threadIdx.y > 0 || threadIdx.x >= kWarpSize) return;
  const int token = blockIdx.y / routing.choices();
  Choice choice = {};
  with_scores_per_lane(routing, [&]<int kCount>() {
    const auto first = token * direct.logits_pitch;
    choice = choose<kCount, false>(routing, direct.logits + first);
  });
  if (threadIdx.x >= routing.choices()) return;
  const int index = blockIdx.y + threadIdx.x;
  const bool is_absent =
      direct.expert_map != nullptr && direct.expert_map[choice.expert] == kAbsentExpert;
  direct.places[index] = is_absent || is_padding(direct, token) ? kNoPlace : index;
  direct.weights[index] = choice.weight;
}

/// For a whole block.
class DirectRoute {
 public:
  /// Reads only weights.
  __device__ DirectRoute(const DirectRouting& direct, unsigned choice)
      : token(choice / direct.routing.choices()),
        direct_(direct),
        rank_(choice - token * direct.routing.choices()) {
    if (!is_chooser()) return;
#pragma unroll 4
    for (int expert = threadIdx.x; expert < direct.routing.all_experts(); expert += kWarpSize) {
      shared().map[expert] = direct.expert_map == nullptr ? expert : direct.expert_map[expert];
    }
    __syncwarp();
  }

  __device__ __forceinline__ int local_expert() const {
    if (is_chooser()) {
      const Routing& routing = direct_.routing;
      const bool is_real = !is_padding(direct_, token);
      int expert = routing.experts.value;
      with_scores_per_lane(routing, [&]<int kCount>() {
        if (rank_ == routing.top_k) return;
        const auto first = token * direct_.logits_pitch;
        Ranking<kCount, false> ranking(routing, direct_.logits + first);
#pragma unroll 1
        for (int round = 0; round <= rank_; ++round) expert = ranking.take_best();
      });
      if (threadIdx.x == 0) shared().expert = is_real ? shared().map[expert] : kAbsentExpert;
    }
    __syncthreads();
    return shared().expert;
  }

  const int token;

 private:
  struct Shared {
    std::int16_t map[kMostExperts];
    int expert;
  };

  static __device__ Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }
  static __device__ bool is_chooser() { return threadIdx.y == 0 && threadIdx.x < kWarpSize; }

  const DirectRouting& direct_;
  int rank_;
};

}  // namespace sailfin::cuda
