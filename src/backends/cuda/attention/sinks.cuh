#pragma once

// A sink is one more key, whose value is zero. However a query's keys were cut, whatever first
// writes its output takes the sink in, so it counts once.

#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/plans/op_limits.h"
#include "ops/attention.h"

namespace sailfin::cuda {

/// It is a constant for all but one width, whose kernels so stay as they are.
template <int kDim>
__device__ __forceinline__ bool has_sinks(const AttentionArgs& args) {
  return kDim == kSinkHead && args.sinks != nullptr;
}

/// Adds `share` of a head's sink to a sum of weights, which count from the scaled score `origin`.
/// Returns what the weighted values must then be multiplied by. Every kernel rounds it alike.
template <typename T, bool kIsFp8>
__device__ __forceinline__ float take_sink(const AttentionArgs& args, int head, float& origin,
                                           float& total, float share = 1) {
  const float sink = __fmul_rn(args.sinks[head], kLog2E);
  const float next = fmaxf(origin, __fsub_rn(sink, CacheScaling<T, kIsFp8>::kLiftBits));
  const float kept = fast_exp2(origin - next);
  total = __fmaf_rn(total, kept, __fmul_rn(fast_exp2(sink - next), share));
  origin = next;
  return kept;
}

/// CacheScaling::output_factor, once any sink has joined `origin` and `total`. `find_head` gives
/// the query head.
template <typename T, int kDim, bool kIsFp8, typename FindHead>
__device__ __forceinline__ float output_factor(const AttentionArgs& args, float& origin,
                                               float& total, const FindHead& find_head) {
  using Scaling = CacheScaling<T, kIsFp8>;
  if (!has_sinks<kDim>(args)) return Scaling::output_factor(args.cache, total);
  const float kept = take_sink<T, kIsFp8>(args, find_head(), origin, total);
  return __fmul_rn(Scaling::output_factor(args.cache, total), kept);
}

}  // namespace sailfin::cuda
