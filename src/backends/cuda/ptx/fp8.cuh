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

/// Makes a pair of T from bytes `low` and `high` of `codes`. The bits only move, and the exponent
/// keeps its bias. That is exact for subnormal codes too, and turns NaN into 480.
template <typename T>
__device__ __forceinline__ std::uint32_t widen_bytes(std::uint32_t codes, int low, int high) {
  constexpr int kMoreMantissaBits = kIsHalf<T> ? 7 : 4;
  constexpr std::uint32_t kSignsAndMagnitudes = 0x8000'8000 | 0x007F'007F << kMoreMantissaBits;
  // Each byte is followed by its sign, repeated.
  const std::uint32_t selector = 0x8080 | low * 0x11 | high * 0x1100;
  std::uint32_t pair;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(codes), "r"(selector));
  return pair << kMoreMantissaBits & kSignsAndMagnitudes;
}

/// From bytes 0 and 2, or from bytes 1 and 3.
template <typename T>
__device__ __forceinline__ std::uint32_t widen_codes(std::uint32_t codes, bool takes_odd_bytes) {
  return widen_bytes<T>(codes, takes_odd_bytes ? 1 : 0, takes_odd_bytes ? 3 : 2);
}

/// The true values of half number `half` of `codes`, in float16. Before Ada that is slow.
__device__ __forceinline__ std::uint32_t convert_half(std::uint32_t codes, int half) {
  const __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2(codes >> 16 * half, __NV_E4M3);
  return reinterpret_cast<const std::uint32_t&>(pair);
}

}  // namespace sailfin::cuda
