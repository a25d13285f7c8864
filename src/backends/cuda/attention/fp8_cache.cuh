#pragma once

// Attention multiplies widened codes as they are, in the model's type. Their unit and the cache's
// scales go into the softmax's scale and the final division. Every code widens to a finite number,
// so unwritten slots need no clearing. Only a key of kFaultyCodes gets its NaN back.

#include <cstdint>
#include <type_traits>

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/ptx/ampere.cuh"
#include "backends/cuda/ptx/fp8.cuh"

namespace sailfin::cuda {

/// What makes up for the form of the cache. Without kIsFp8 it only applies its scales.
template <typename T, bool kIsFp8>
struct CacheScaling {
  /// Products with codes in bfloat16 would underflow float32. So queries and weights are lifted by
  /// this power of two.
  static constexpr int kLiftBits = kIsFp8 && !kIsHalf<T> ? 96 : 0;
  static constexpr float kLift = kLiftBits == 0 ? 1 : 0x1p96F;

  template <int kCount>
  static __device__ __forceinline__ void lift_queries(std::uint32_t (&pairs)[kCount]) {
    if constexpr (kLiftBits > 0) {
#pragma unroll
      for (std::uint32_t& pair : pairs) {
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(pack<T>(kLift, kLift)), "r"(0));
      }
    }
  }

  /// From a product of queries and keys to its true value.
  static __device__ __forceinline__ float score_factor(const LayerCache& cache) {
    return (kIsFp8 ? kWidenedUnit<T> / kLift : 1) * cache.key_scale;
  }

  /// From a sum of weighted values to the output, given the sum of the weights.
  static __device__ __forceinline__ float output_factor(const LayerCache& cache, float total) {
    return __fdividef(kIsFp8 ? kWidenedUnit<T> : 1, total) * cache.value_scale;
  }
};

/// The dims that a vector of codes has of one half of its head.
template <typename T>
__device__ __forceinline__ uint4 widen_vector(const uint4& codes, int half, bool may_be_nan) {
  const bool is_nan = may_be_nan && codes.x == kFaultyCodes;
  return {is_nan ? kFaultyCodes : widen_codes<T>(codes.x, half), widen_codes<T>(codes.y, half),
          widen_codes<T>(codes.z, half), widen_codes<T>(codes.w, half)};
}

/// Applies the unit of a widened vector, which is exact.
template <typename T>
__device__ __forceinline__ uint4 values_of_widened(const uint4& vector) {
  const auto value = [](std::uint32_t pair) {
    using Pair = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;
    const std::uint32_t unit = pack<T>(kWidenedUnit<T>, kWidenedUnit<T>);
    const Pair product =
        __hmul2(reinterpret_cast<const Pair&>(pair), reinterpret_cast<const Pair&>(unit));
    return reinterpret_cast<const std::uint32_t&>(product);
  };
  return {value(vector.x), value(vector.y), value(vector.z), value(vector.w)};
}

/// A tile of codes in one warp's registers, on its way to a buffer in the layout of a 16-bit cache.
template <int kDim>
class TileCodes {
  using Codes = HeadLayout<kDim, true>;
  using Wide = HeadLayout<kDim>;
  static constexpr int kVectorsAtOnce = kWarpSize / Codes::kAtomTokens;
  static constexpr int kPasses = Codes::kTokenVectors / kVectorsAtOnce;
  static constexpr int kCount = kPasses * kKeyTile / Codes::kAtomTokens;

 public:
  __device__ __forceinline__ explicit TileCodes(SharedAddress source) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors_[i] = load_shared(source + offset<Codes>(i, 0));
  }

  __device__ __forceinline__ explicit TileCodes(const std::byte* source) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      vectors_[i] = *reinterpret_cast<const uint4*>(source + offset<Codes>(i, 0));
    }
  }

  template <typename T>
  __device__ __forceinline__ void store_widened(SharedAddress target, bool are_keys) const {
    widen<T>(are_keys,
             [&](int place, const uint4& vector) { store_shared(target + place, vector); });
  }

  /// The same with their unit applied.
  template <typename T>
  __device__ __forceinline__ void store_values(std::byte* target, bool are_keys) const {
    widen<T>(are_keys, [&](int place, const uint4& vector) {
      *reinterpret_cast<uint4*>(target + place) = values_of_widened<T>(vector);
    });
  }

 private:
  template <typename T, typename Store>
  __device__ __forceinline__ void widen(bool are_keys, const Store& store) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store(offset<Wide>(i, half),
              widen_vector<T>(vectors_[i], half, are_keys && i % kPasses == 0 && half == 0));
      }
    }
  }

  /// Of this lane's vector `i`. Neighbouring lanes take neighbouring tokens, and so share no bank.
  template <typename Layout>
  static __device__ __forceinline__ int offset(int i, int half) {
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned vector = i % kPasses * kVectorsAtOnce + lane / Codes::kAtomTokens;
    return Layout::offset(lane % Codes::kAtomTokens, half * Codes::kTokenVectors + vector) +
           i / kPasses * Layout::kOctetBytes;
  }

  uint4 vectors_[kCount];
};

}  // namespace sailfin::cuda
