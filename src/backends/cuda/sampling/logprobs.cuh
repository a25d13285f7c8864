#pragma once

// How one block reports a row's logprobs and its likeliest tokens. A few of those are taken one
// after another. For many, a bisection finds the bar that exactly so many reach, and one more pass
// lists them.

#include "backends/cuda/sampling/row_scan.cuh"
#include "ops/sampling.h"

namespace sailfin::cuda {

/// Taking so many in turn is about as fast as the passes of a bisection.
inline constexpr int kMostTakenInTurn = 128;

struct Alternatives {
  ScoredToken* entries;
  int count;
};

/// Exactly `count` tokens rank at or above it. That must be from 1 to the size of the row.
__device__ __forceinline__ Ranked bar_of_likeliest(const LogitRow& row, int count) {
  Ranked bar = 0;
  int reaching = row.size;
#pragma unroll 1
  for (Ranked bit = 1ULL << 63; reaching > count; bit >>= 1) {
    int own = 0;
    row.for_each([&](int token, float logit) { own += rank(logit, token) >= (bar | bit) ? 1 : 0; });
    const int total = sum_in_block(own);
    if (total < count) continue;
    bar |= bit;
    reaching = total;
  }
  return bar;
}

/// `own` is this thread's best.
template <typename Score>
__device__ __forceinline__ void take_in_turn(const LogitRow& row, Ranked own, const Score& score,
                                             const Alternatives& top) {
  for (int place = 0; place < top.count; ++place) {
    const Ranked best = best_in_block(own);
    if (threadIdx.x == 0) top.entries[place] = {token_of(best), score(value_of(best))};
    // The whole block looks for the next best among the tokens of the thread that won.
    const int owner = token_of(best) % kSamplerThreads;
    Ranked next = 0;
    for (std::int64_t token = owner + threadIdx.x * kSamplerThreads; token < row.size;
         token += std::int64_t{kSamplerThreads} * kSamplerThreads) {
      const Ranked other = rank(row.logits[token], token);
      if (other < best) next = max(next, other);
    }
    next = best_in_block(next);
    if (static_cast<int>(threadIdx.x) == owner) own = next;
  }
}

template <typename Score>
__device__ __forceinline__ void take_at_once(const LogitRow& row, const Score& score,
                                             const Alternatives& top) {
  __shared__ int listed;
  if (threadIdx.x == 0) listed = 0;
  __syncthreads();
  const Ranked bar = bar_of_likeliest(row, top.count);
  row.for_each([&](int token, float logit) {
    if (rank(logit, token) >= bar) top.entries[atomicAdd(&listed, 1)] = {token, score(logit)};
  });
}

__device__ __forceinline__ void report_logprobs(const LogitRow& row, LogprobsMode mode, int chosen,
                                                float& of_chosen, const Alternatives& top) {
  const Ranked own = own_best(row);
  float largest = 0;
  float log_mass = 0;
  if (!mode.gives_logits) {
    largest = value_of(best_in_block(own));
    float mass = 0;
    row.for_each([&](int, float logit) { mass += expf(logit - largest); });
    log_mass = logf(sum_in_block(mass));
  }
  const auto score = [&](float logit) { return logit - largest - log_mass; };
  if (threadIdx.x == 0) of_chosen = score(row.logits[chosen]);
  if (top.count <= kMostTakenInTurn) {
    take_in_turn(row, own, score, top);
  } else {
    take_at_once(row, score, top);
  }
}

}  // namespace sailfin::cuda
