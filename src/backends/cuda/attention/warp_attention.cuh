#pragma once

#include <functional>

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/ptx/ampere.cuh"

namespace sailfin::cuda {

/// This thread's part of a query in one half of the left operands. A null `head` gives zeros.
template <int kSteps>
__device__ __forceinline__ void load_query_operands(const void* head, int half,
                                                    std::uint32_t (&queries)[kSteps][4]) {
  const auto* pairs = static_cast<const std::uint32_t*>(head);
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    queries[i / 2][i % 2 * 2 + half] = head == nullptr ? 0 : pairs[4 * i + threadIdx.x % 4];
  }
}

/// Adds the products of 16 queries with whole tiles of keys, from their step `first_step` on.
template <typename T, typename Layout, int kSteps, int kScores>
__device__ __forceinline__ void add_scores(const std::uint32_t (&queries)[kSteps][4],
                                           SharedAddress keys, int first_step,
                                           float (&scores)[kScores]) {
  const unsigned lane = threadIdx.x % kWarpSize;
  std::uint32_t operand[4];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int offset =
        Layout::offset(lane / 16 * 8 + lane % 8, 2 * (first_step + step) + lane / 8 % 2);
#pragma unroll
    for (int tile = 0; tile < kScores / 8; ++tile) {
      load_matrices(operand, keys + tile * kKeyTile * Layout::kTokenBytes + offset);
      mma<T>(&scores[8 * tile], queries[step], operand[0], operand[1]);
      mma<T>(&scores[8 * tile + 4], queries[step], operand[2], operand[3]);
    }
  }
}

/// One warp's attention of 16 queries, on mma.sync, over 16-bit keys in shared memory. It takes
/// kOwnDims of their dims.
template <typename T, int kDim, bool kIsFp8, int kOwnDims = kDim>
struct WarpAttention {
  using Layout = HeadLayout<kDim>;
  static constexpr int kTileBytes = kKeyTile * Layout::kTokenBytes;

  __device__ explicit WarpAttention(const LayerCache& cache) : softmax(cache) {}

  std::uint32_t queries[kOwnDims / 16][4];
  float output[kOwnDims / 2] = {};
  OnlineSoftmax<T, kDim, kIsFp8> softmax;

  /// The head of this thread's query in one half, or null if there is none.
  __device__ __forceinline__ void load_query(int half, const T* head) {
    load_query_operands(head, half, queries);
  }

  /// Takes in kTiles tiles of keys and values, laid out as in a 16-bit cache.
  /// `complete(scores)` adds what the other dims give.
  template <int kTiles, typename Complete = std::identity>
  __device__ __forceinline__ void attend(SharedAddress keys, SharedAddress values, int first_key,
                                         bool needs_mask, const VisibleKeys& visible,
                                         const Complete& complete = {}) {
    const unsigned lane = threadIdx.x % kWarpSize;
    float scores[8 * kTiles] = {};
    std::uint32_t operand[4];
    add_scores<T, Layout>(queries, keys, 0, scores);
    if constexpr (kOwnDims < kDim) complete(scores);
    if (needs_mask) mask_scores(scores, first_key, visible);
    softmax.weigh(scores);
    if (__any_sync(kAllLanes, softmax.correction[0] != 1 || softmax.correction[1] != 1)) {
      softmax.correct(output);
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      std::uint32_t weights[4];
      pack_weights<T>(&scores[8 * tile], weights);
#pragma unroll
      for (int step = 0; step < kOwnDims / 16; ++step) {
        load_matrices_transposed(
            operand, values + tile * kTileBytes + Layout::offset(lane % 16, 2 * step + lane / 16));
        mma<T>(&output[8 * step], weights, operand[0], operand[1]);
        mma<T>(&output[8 * step + 4], weights, operand[2], operand[3]);
      }
    }
  }
};

/// Writes this thread's part of one half of a WarpAttention's output.
template <typename T, int kSums>
__device__ __forceinline__ void store_half(const float (&output)[kSums], int half, T* head) {
  auto* pairs = reinterpret_cast<std::uint32_t*>(head);
#pragma unroll
  for (int i = 0; i < kSums / 4; ++i) {
    pairs[4 * i + threadIdx.x % 4] =
        pack<T>(output[4 * i + 2 * half], output[4 * i + 2 * half + 1]);
  }
}

/// How many tokens to copy of the tile at `key`, for rows that see keys `first_key` up to
/// `end_key`. Others may be NaN, which a weight of zero would not remove.
__device__ __forceinline__ int tokens_to_copy(int key, int first_key, int end_key) {
  return key + kKeyTile > first_key ? end_key - key : 0;
}

/// One warp starts to copy a tile of a plane. Tokens from `real_tokens` on become zeros.
template <typename Layout>
__device__ __forceinline__ void copy_key_tile(SharedAddress target, const void* plane,
                                              std::int64_t offset, int real_tokens) {
  const int own = threadIdx.x % kWarpSize * sizeof(uint4);
  const std::byte* source = static_cast<const std::byte*>(plane) + offset + own;
#pragma unroll
  for (int first = 0; first < kKeyTile * Layout::kTokenBytes; first += kWarpSize * sizeof(uint4)) {
    copy_async(target + own + first, source + first, Layout::token_at(own + first) < real_tokens);
  }
}

}  // namespace sailfin::cuda
