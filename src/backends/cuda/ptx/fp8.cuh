#pragma once

// FP8 (E4M3) codes, to and from the 16-bit types.

#include <cuda_fp8.h>

#include <cstdint>

#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

/// Rounds four values to codes, the first into the lowest byte. They are clipped at +-448.
__device__ __forceinline__ std::uint32_t pack_codes(float2 low, float2 high) {
  return __nv_cvt_float2_to_fp8x2(low, __NV_SATFINITE, __NV_E4M3) |
         std::uint32_t{__nv_cvt_float2_to_fp8x2(high, __NV_SATFINITE, __NV_E4M3)} << 16;
}

/// The same for a vector's values times `factor`.
__device__ __forceinline__ uint2 pack_codes(const Floats& values, float factor) {
  const auto pair = [&](int i) { return float2{values.at[i] * factor, values.at[i + 1] * factor}; };
  return {pack_codes(pair(0), pair(2)), pack_codes(pair(4), pair(6))};
}

/// A widened code times this is its value.
template <typename T>
inline constexpr float kWidenedUnit = kIsHalf<T> ? 0x1p8F : 0x1p120F;

/// Makes a pair of T from bytes 0 and 2 of `codes`, or from bytes 1 and 3. The bits only move, and
/// the exponent keeps its bias. That is exact for subnormal codes too, and turns NaN into 480.
template <typename T>
__device__ __forceinline__ std::uint32_t widen_codes(std::uint32_t codes, bool takes_odd_bytes) {
  // Each of these extends the signs of two bytes.
  constexpr std::uint32_t kEvenBytes = 0xA280;
  constexpr std::uint32_t kOddBytes = 0xB391;
  constexpr int kMoreMantissaBits = kIsHalf<T> ? 7 : 4;
  constexpr std::uint32_t kSignsAndMagnitudes = 0x8000'8000 | 0x007F'007F << kMoreMantissaBits;
  std::uint32_t pair;
  asm("prmt.b32 %0, %1, 0, %2;"
      : "=r"(pair)
      : "r"(codes), "r"(takes_odd_bytes ? kOddBytes : kEvenBytes));
  return pair << kMoreMantissaBits & kSignsAndMagnitudes;
}

}  // namespace sailfin::cuda
