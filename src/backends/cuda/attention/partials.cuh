#pragma once

// What a query has found in some of its keys is a partial. A slot holds one:
//
//   the unnormalized output | the scaled score whose weight is one | the sum of the weights

#include <cstdint>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/attention/sinks.cuh"

namespace sailfin::cuda {

// On an H200, each of 8 KV heads can get 17 SMs, and a context of 2,048 takes half of them.
inline constexpr int kLongContextPieces = 17;
inline constexpr int kShortContextPieces = 9;

/// A query's head in `matrix`, which is the queries or the output. Without kHasRows the bundle is
/// known to have one row, which spares a division.
template <typename T, int kDim, bool kHasRows = true>
__device__ __forceinline__ T* head_in(const Matrix& matrix, const QueryBundle& bundle, int query) {
  const int row = kHasRows ? query / bundle.heads : 0;
  const int head = bundle.first_head + query - row * bundle.heads;
  return static_cast<T*>(matrix.data) + (bundle.first_row + row) * matrix.columns + head * kDim;
}

template <int kDim, typename Float>
__device__ __forceinline__ Float* slot_at(Float* partials, int slot) {
  return partials + std::int64_t{slot} * slot_floats(kDim);
}

/// The query head that a query of the bundle is.
__device__ __forceinline__ int head_of_query(const QueryBundle& bundle, int query) {
  return bundle.first_head + query % bundle.heads;
}

/// Counts the heads of the output, row after row.
template <int kDim, typename T>
__device__ __forceinline__ std::size_t output_index(const AttentionArgs& args, const T* head) {
  return static_cast<std::size_t>(head - static_cast<T*>(args.output.data)) / kDim;
}

/// That of a head of the output, in AttentionScratch::log_sums.
template <int kDim, typename T>
__device__ __forceinline__ float& log_sum_of(const AttentionArgs& args,
                                             const AttentionScratch& scratch, const T* head) {
  return scratch.log_sums[output_index<kDim>(args, head)];
}

__device__ __forceinline__ float log_sum(float largest, float total) {
  return largest + __log2f(total);
}

/// Writes this thread's part of one half of the sums of online_softmax.cuh to a slot. They are of
/// the dims from `first_dim` on.
template <int kDim, int kSums>
__device__ __forceinline__ void store_partial_half(const float (&output)[kSums], int half,
                                                   float2 largest_and_total, float* slot,
                                                   int first_dim = 0) {
  auto* pairs = reinterpret_cast<float2*>(slot + first_dim);
#pragma unroll
  for (int i = 0; i < kSums / 4; ++i) {
    pairs[4 * i + threadIdx.x % 4] = {output[4 * i + 2 * half], output[4 * i + 2 * half + 1]};
  }
  if (threadIdx.x % 4 == 0 && first_dim == 0) pairs[kDim / 2] = largest_and_total;
}

/// Four output values of one query, with its largest score and sum of weights.
template <int kDim>
class Quad {
 public:
  static constexpr int kPerHead = kDim / 4;

  /// `index` counts the quads of some queries, one query after another.
  __device__ explicit Quad(unsigned index = 0)
      : query_(index / kPerHead), quad_(index % kPerHead) {}

  __device__ int query() const { return query_; }

  /// Takes in `count` slots in shared memory, which lie `stride` floats apart.
  __device__ __forceinline__ void merge_shared(const float* slot, int stride, int count) {
    merge<4>(slot, stride, count, [](const auto* source) { return *source; });
  }

  /// The same for slots that other thread blocks wrote.
  __device__ __forceinline__ void merge_global(const float* slot, int stride, int count) {
    if (count <= kShortContextPieces) return merge_up_to<kShortContextPieces>(slot, stride, count);
    merge_in_batches<kLongContextPieces>(slot, stride, count);
  }

  template <int kBatch>
  __device__ __forceinline__ void merge_in_batches(const float* slot, int stride, int count) {
    merge<kBatch>(slot, stride, count, LoadGlobal());
  }

  /// The same for up to kSlots. It has no branch, so other work can overlap its loads.
  template <int kSlots>
  __device__ __forceinline__ void merge_up_to(const float* slot, int stride, int count) {
    merge_batch<kSlots>(slot, stride, count, LoadGlobal());
  }

  /// For a whole warp: takes in the quad of the lane whose index differs in the bits of `lanes`.
  __device__ __forceinline__ void merge_lane(int lanes) {
    const auto other = [&](float own) { return __shfl_xor_sync(kAllLanes, own, lanes); };
    const float next = fmaxf(largest_, other(largest_));
    const float keep = fast_exp2(largest_ - next);
    const auto sum = [&](float own) { return own * keep + other(own * keep); };
    values_ = {sum(values_.x), sum(values_.y), sum(values_.z), sum(values_.w)};
    total_ = sum(total_);
    largest_ = next;
  }

  __device__ __forceinline__ void store_partial(float* slot) const {
    reinterpret_cast<float4*>(slot)[quad_] = values_;
    if (quad_ == 0) *reinterpret_cast<float2*>(slot + kDim) = {largest_, total_};
  }

  template <bool kIsFp8, typename T>
  __device__ __forceinline__ void store_output(const AttentionArgs& args,
                                               const AttentionScratch& scratch, T* head) const {
    float largest = largest_;
    float total = total_;
    const float factor = output_factor<T, kDim, kIsFp8>(args, largest, total, [&] {
      return static_cast<unsigned>(output_index<kDim>(args, head)) % args.shape.query_heads;
    });
    reinterpret_cast<uint2*>(head)[quad_] = {pack<T>(values_.x * factor, values_.y * factor),
                                             pack<T>(values_.z * factor, values_.w * factor)};
    if (scratch.log_sums != nullptr && quad_ == 0) {
      log_sum_of<kDim>(args, scratch, head) = log_sum(largest, total);
    }
  }

  /// Mixes it into an output that was stored for other keys.
  template <bool kIsFp8, typename T>
  __device__ __forceinline__ void add_to_output(const AttentionArgs& args,
                                                const AttentionScratch& scratch, T* head) const {
    uint2& pairs = reinterpret_cast<uint2*>(head)[quad_];
    const uint2 stored = __ldcg(&pairs);
    const float lead = log_sum(largest_, total_) - __ldcg(&log_sum_of<kDim>(args, scratch, head));
    const float kept = __frcp_rn(1 + fast_exp2(lead));
    const float share = __frcp_rn(1 + fast_exp2(-lead));
    const float factor = CacheScaling<T, kIsFp8>::output_factor(args.cache, total_);
    const auto mix = [&](std::uint32_t pair, float first, float second) {
      const float2 others = unpack<T>(pair);
      return pack<T>(first * factor * share + others.x * kept,
                     second * factor * share + others.y * kept);
    };
    pairs = {mix(stored.x, values_.x, values_.y), mix(stored.y, values_.z, values_.w)};
  }

 private:
  struct LoadGlobal {
    template <typename Vector>
    __device__ Vector operator()(const Vector* source) const {
      return __ldcg(source);
    }
  };

  template <int kBatch, typename Load>
  __device__ __forceinline__ void merge(const float* slot, int stride, int count,
                                        const Load& load) {
#pragma unroll 1
    // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): the offsets are small.
    for (; count > 0; count -= kBatch, slot += kBatch * stride) {
      merge_batch<kBatch>(slot, stride, count, load);
    }
  }

  /// The loads of up to kBatch slots are under way at once.
  template <int kBatch, typename Load>
  __device__ __forceinline__ void merge_batch(const float* slot, int stride, int count,
                                              const Load& load) {
    float4 parts[kBatch];
    float2 statistics[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      parts[i] = {};
      statistics[i] = {kLowestScore, 0};
      if (i < count) {
        // NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): the offsets are small.
        parts[i] = load(reinterpret_cast<const float4*>(slot + i * stride) + quad_);
        statistics[i] = load(reinterpret_cast<const float2*>(slot + i * stride + kDim));
        // NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
      }
    }
    float next = largest_;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) next = fmaxf(next, statistics[i].x);
    const float keep = fast_exp2(largest_ - next);
    values_ = {values_.x * keep, values_.y * keep, values_.z * keep, values_.w * keep};
    total_ *= keep;
    largest_ = next;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = fast_exp2(statistics[i].x - next);
      values_ = {values_.x + parts[i].x * weight, values_.y + parts[i].y * weight,
                 values_.z + parts[i].z * weight, values_.w + parts[i].w * weight};
      total_ += statistics[i].y * weight;
    }
  }

  int query_;
  int quad_;
  float4 values_ = {};
  float largest_ = kLowestScore;
  float total_ = 0;
};

}  // namespace sailfin::cuda
