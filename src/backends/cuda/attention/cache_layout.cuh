#pragma once

// A plane of the cache is [page][KV head][token][dim], with each 8 tokens of a head stored as
// tensor cores want them in shared memory, so that plain copies of any multiple of 8 tokens need
// no rearranging:
//
//   [dims 0-63 of 8 tokens: 8 rows of 128 bytes] [dims 64-127 of them, if any] ...
//
// where 16-byte vector v of row r lies at place v ^ r.
//
// An FP8 head has half as many vectors. Its vector v has dims 8 v to 8 v + 7 in the even bytes, and
// the same dims of the head's second half in the odd ones. So ldmatrix, transposing or not, gives a
// lane the codes of two of its operands. A row of 64 bytes has vector v at place v ^ (r / 2).

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cuda/ptx/element.cuh"
#include "ops/step.h"

namespace sailfin::cuda {

/// Every word of an FP8 key that stands for NaN. Widening alone would make numbers of them.
inline constexpr std::uint32_t kFaultyCodes = ~0U;

template <int kDim, bool kIsFp8 = false>
struct HeadLayout {
  static_assert(kDim == 64 || kDim % (kIsFp8 ? 128 : 64) == 0, "a head is whole swizzled rows");
  static constexpr int kHeadDim = kDim;
  static constexpr bool kHoldsCodes = kIsFp8;
  static constexpr int kTokenBytes = kIsFp8 ? kDim : kDim * 2;
  static constexpr int kTokenVectors = kTokenBytes / 16;
  static constexpr int kRowBytes = std::min(kTokenBytes, 128);
  static constexpr int kRowVectors = kRowBytes / 16;
  static constexpr int kAtomTokens = 8;
  static constexpr int kAtomBytes = kAtomTokens * kRowBytes;
  /// From one 8 tokens to the next.
  static constexpr int kOctetBytes = kAtomTokens * kTokenBytes;

  /// Where a token's vector lies, in bytes.
  static __device__ __forceinline__ int offset(unsigned token, unsigned vector) {
    const unsigned row = token % kAtomTokens;
    return token / kAtomTokens * kOctetBytes + vector / kRowVectors * kAtomBytes + row * kRowBytes +
           (vector % kRowVectors ^ row / (kAtomTokens / kRowVectors)) * 16;
  }

  /// The token that owns the 16 bytes at `offset`.
  static __device__ __forceinline__ int token_at(unsigned offset) {
    return offset / kOctetBytes * kAtomTokens + offset % kAtomBytes / kRowBytes;
  }

  /// Where the tokens from `key` on lie in a plane. `key` is a multiple of 8.
  template <bool kMayHaveGaps = true>
  static __device__ __forceinline__ std::int64_t locate(const AttentionShape& shape, int page,
                                                        int kv_head, int key) {
    const std::int64_t head =
        std::int64_t{page} * (kMayHaveGaps ? shape.page_heads() : shape.kv_heads) + kv_head;
    return (head * shape.page_size + (key & (shape.page_size - 1))) * kTokenBytes;
  }

  /// The same in a plane of index keys, which has one head.
  static __device__ __forceinline__ std::int64_t locate_index(const AttentionShape& shape, int page,
                                                              int key) {
    return (std::int64_t{page} * shape.page_size + (key & (shape.page_size - 1))) * kTokenBytes;
  }
};

__device__ __forceinline__ int page_index(const AttentionShape& shape, int key) {
  return key >> (__ffs(shape.page_size) - 1);
}

/// Calls `function.operator()<T, kDim, kIsFp8>()` for an op's arguments, whose heads are at
/// most kWidest wide.
template <int kWidest = 256, typename Args, typename Function>
void with_head(const Args& args, const Function& function) {
  if constexpr (kWidest > 64) {
    if (args.shape.head_dim < kWidest) return with_head<kWidest / 2>(args, function);
  }
  with_element(args.qkv.type, [&]<typename T>() {
    if (args.cache.type == DType::kFloat8) {
      function.template operator()<T, kWidest, true>();
    } else {
      function.template operator()<T, kWidest, false>();
    }
  });
}

}  // namespace sailfin::cuda
