#pragma once

// Softmax over keys that come a tile at a time. mma.sync and wgmma lay out their sums alike: of
// a warp's 16 queries, a thread holds "half" 0, row lane / 4, and half 1, eight rows on; of each
// four sums, two belong to each half; and the four lanes of a quad share a row.

#include <cmath>
#include <cstdint>

#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

__device__ __forceinline__ constexpr int half_of(int sum) { return sum / 2 % 2; }

/// The keys that each half may see.
struct VisibleKeys {
  int first[2];
  int end[2];
};

/// Also replaces whatever came of unwritten cache slots.
template <bool kMayHaveWindow = true, int kCount>
__device__ __forceinline__ void mask_scores(float (&scores)[kCount], int first_key,
                                            const VisibleKeys& visible) {
  const int own_key = first_key + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int offset = i / 4 * 8 + i % 2;
    if ((kMayHaveWindow && offset < visible.first[half_of(i)] - own_key) ||
        offset >= visible.end[half_of(i)] - own_key) {
      scores[i] = -INFINITY;
    }
  }
}

/// From a score to a power of two: log2(e) / sqrt(kDim).
template <int kDim>
inline constexpr float kScoreScale =
    kDim == 64 || kDim == 256 ? (kDim == 64 ? 0.125F : 0.0625F) * kLog2E
                              : (kDim == 128 ? 1 : 0.5F) * 0.08838834764831845F * kLog2E;
/// Stands for "no key yet". It is finite, so that differences of it are not NaN.
inline constexpr float kLowestScore = -1e30F;

template <typename T, int kDim, bool kIsFp8>
struct OnlineSoftmax {
  using Scaling = CacheScaling<T, kIsFp8>;

  __device__ explicit OnlineSoftmax(const LayerCache& cache)
      : scale(kScoreScale<kDim> * Scaling::score_factor(cache)) {}

  float scale;
  /// The largest score so far, times `scale`, less the bits by which weights are lifted.
  float largest[2] = {kLowestScore, kLowestScore};
  /// The sum of this thread's weights, relative to `largest`.
  float total[2] = {0, 0};
  /// What earlier outputs must be multiplied by after the latest tile.
  float correction[2] = {1, 1};

  /// Turns scores into weights. What may be fused is spelled out, so that every kernel rounds
  /// alike.
  template <int kCount>
  __device__ __forceinline__ void weigh(float (&scores)[kCount]) {
    float tile_largest[2] = {scores[0], scores[2]};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      tile_largest[half_of(i)] = fmaxf(tile_largest[half_of(i)], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float next =
          fmaxf(largest[half], fmaf(max_lanes<4>(tile_largest[half]), scale, -Scaling::kLiftBits));
      correction[half] = fast_exp2(largest[half] - next);
      largest[half] = next;
      total[half] = __fmul_rn(total[half], correction[half]);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], scale, -largest[half_of(i)]));
      total[half_of(i)] += scores[i];
    }
  }

  template <int kSums>
  __device__ __forceinline__ void correct(float (&output)[kSums]) const {
#pragma unroll
    for (int i = 0; i < kSums; ++i) output[i] *= correction[half_of(i)];
  }

  template <int kSums>
  __device__ __forceinline__ void normalize(const LayerCache& cache, float (&output)[kSums]) {
    for (int half = 0; half < 2; ++half) {
      correction[half] = Scaling::output_factor(cache, sum_lanes<4>(total[half]));
    }
    correct(output);
  }
};

/// The weights of 16 keys, as the left operand of a product with their values.
template <typename T>
__device__ __forceinline__ void pack_weights(const float* eight, std::uint32_t (&operand)[4]) {
#pragma unroll
  // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): registers.
  for (int i = 0; i < 4; ++i) operand[i] = pack<T>(eight[2 * i], eight[2 * i + 1]);
}

}  // namespace sailfin::cuda
