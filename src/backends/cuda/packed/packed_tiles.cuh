#pragma once

// How attention over packed sequences is cut into tiles, and how their heads reach shared memory.

#include <cstdint>

#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/ptx/ampere.cuh"
#include "core/math.h"
#include "ops/packed.h"

namespace sailfin::cuda {

/// Up to kQueries adjacent queries of one head of one sequence.
///
/// Each head has a row of slots, in which the tiles of sequence s start at starts[s] / kQueries +
/// s. That leaves room for all of them, and at most one empty slot, without a plan from the host.
/// Neighbouring tiles share their keys, which thus stay in L2.
template <typename T, int kQueries>
class PackedTile {
 public:
  static SAILFIN_HOST_DEVICE int count(const PackedAttentionArgs& args) {
    return slots(args) * args.heads.query_heads;
  }

  __device__ __forceinline__ PackedTile(const PackedAttentionArgs& args, int index)
      : args_(args), head_(index / slots(args)) {
    const int slot = index % slots(args);
    const std::int32_t* starts = args.sequences.starts;
    int sequence = 0;
    for (int end = args.sequences.count; end - sequence > 1;) {
      const int middle = (sequence + end) / 2;
      const bool is_before = __ldg(starts + middle) / kQueries + middle <= slot;
      sequence = is_before ? middle : sequence;
      end = is_before ? end : middle;
    }
    start_ = __ldg(starts + sequence);
    length_ = __ldg(starts + sequence + 1) - start_;
    first_query_ = (slot - start_ / kQueries - sequence) * kQueries;
  }

  /// It may exceed kQueries, and is not positive for an empty slot.
  __device__ int queries() const { return length_ - first_query_; }
  /// The end of the keys that one of its queries sees.
  __device__ int end_key(int query = kQueries - 1) const {
    return args_.is_causal ? min(length_, first_query_ + query + 1) : length_;
  }
  /// For the thread that has this query in its first half.
  __device__ VisibleKeys visible_keys(int query) const {
    return {.first = {0, 0}, .end = {end_key(query), end_key(query + 8)}};
  }

  __device__ const T* query(int index) const { return head_at(first_query_ + index, head_); }
  __device__ const T* key(int index) const {
    return head_at(index, args_.heads.query_heads + kv_head());
  }
  __device__ const T* value(int index) const {
    return key(index) + args_.heads.kv_heads * args_.heads.head_dim;
  }

  /// Writes a thread's share of two queries: `query`, and the one eight rows on.
  template <int kSums>
  __device__ __forceinline__ void store(int query, const float (&output)[kSums]) const {
    const int head_dim = args_.heads.head_dim;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::int64_t row = start_ + first_query_ + query + 8 * half;
      T* head = static_cast<T*>(args_.output.data) + row * args_.output.columns + head_ * head_dim;
      std::uint32_t* pairs = reinterpret_cast<std::uint32_t*>(head) + threadIdx.x % 4;
#pragma unroll
      for (int i = 0; i < kSums / 4; ++i) {
        if (query + 8 * half < queries() && kVectorSize * i < head_dim)
          // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): a constant.
          pairs[4 * i] = pack<T>(output[4 * i + 2 * half], output[4 * i + 2 * half + 1]);
      }
    }
  }

 private:
  static SAILFIN_HOST_DEVICE int slots(const PackedAttentionArgs& args) {
    return static_cast<int>(args.qkv.rows - 1) / kQueries + args.sequences.count;
  }
  __device__ int kv_head() const {
    return head_ / (args_.heads.query_heads / args_.heads.kv_heads);
  }
  __device__ const T* head_at(int position, int head) const {
    return static_cast<const T*>(args_.qkv.data) + (start_ + position) * args_.qkv.columns +
           head * args_.heads.head_dim;
  }

  const PackedAttentionArgs& args_;
  int head_;
  int start_;
  int length_;
  int first_query_;
};

inline constexpr int kCopyThreads = 128;

/// kCopyThreads start to copy one head of kTokens tokens, as vectors kPlace on of rows in `Layout`.
/// Tokens from `real_tokens` on, and vectors beyond the head, become zeros. TMA would fetch the
/// next sequence there, whose NaN a weight of zero does not remove.
template <typename Layout, int kTokens, int kVectors, int kPlace = 0, int kFirst = 0, typename T>
__device__ __forceinline__ void copy_heads(const PackedAttentionArgs& args, SharedAddress target,
                                           const T* source, int real_tokens) {
  constexpr int kLeft = kVectors - kFirst;
  constexpr int kAtOnce = kLeft >= 8 ? 8 : kLeft >= 4 ? 4 : kLeft >= 2 ? 2 : 1;
  constexpr int kPassTokens = kCopyThreads / kAtOnce;
  static_assert(kTokens % kPassTokens == 0, "every pass has work for all threads");
  const unsigned thread = recomputed(threadIdx.x) % unsigned{kCopyThreads};
  const int token = thread / kAtOnce;
  const int vector = kFirst + thread % kAtOnce;
  const int stride = static_cast<int>(args.qkv.columns);
  const int real = vector * kVectorSize < args.heads.head_dim ? real_tokens - token : 0;
  const SharedAddress place = target + Layout::offset(token, kPlace + vector);
  const T* own = source + (token * stride + vector * kVectorSize);
#pragma unroll
  for (int first = 0; first < kTokens; first += kPassTokens, own += kPassTokens * stride) {
    copy_async_if(true, place + first / 8 * Layout::kOctetBytes, own, first < real);
  }
  if constexpr (kLeft > kAtOnce)
    copy_heads<Layout, kTokens, kVectors, kPlace, kFirst + kAtOnce>(args, target, source,
                                                                    real_tokens);
}

/// Calls `function.operator()<T, kDim>()` with the first of the widths that holds the op's heads.
template <int kDim, int... kWider, typename Function>
void with_packed_head(const PackedAttentionArgs& args, const Function& function) {
  if constexpr (sizeof...(kWider) > 0) {
    if (args.heads.head_dim > kDim) return with_packed_head<kWider...>(args, function);
  }
  with_element(args.qkv.type, [&]<typename T>() { function.template operator()<T, kDim>(); });
}

}  // namespace sailfin::cuda
