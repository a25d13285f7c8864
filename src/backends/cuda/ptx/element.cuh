#pragma once

// The two 16-bit types. Kernels move them in pairs and in 16-byte vectors, and compute in float32.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "core/dtype.h"

namespace sailfin::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFF'FFFF;
/// The 16-bit values in a uint4.
inline constexpr int kVectorSize = 8;

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half>;

/// Calls `function.operator()<T>()` with the element type of `type`.
template <typename Function>
void with_element(DType type, const Function& function) {
  if (type == DType::kFloat16) {
    function.template operator()<__half>();
  } else {
    function.template operator()<__nv_bfloat16>();
  }
}

template <typename T>
__device__ __forceinline__ std::uint32_t pack(float low, float high) {
  std::uint32_t pair;
  if constexpr (kIsHalf<T>) {  // NOLINT(bugprone-branch-clone): it does not read asm
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <typename T>
__device__ __forceinline__ float2 unpack(std::uint32_t pair) {
  if constexpr (kIsHalf<T>) {
    return {__half2float(__ushort_as_half(pair)), __half2float(__ushort_as_half(pair >> 16))};
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF'0000)};
  }
}

/// A vector's values in registers.
struct Floats {
  float at[kVectorSize];
};

template <typename T>
__device__ __forceinline__ Floats unpack(const uint4& vector) {
  const float2 a = unpack<T>(vector.x);
  const float2 b = unpack<T>(vector.y);
  const float2 c = unpack<T>(vector.z);
  const float2 d = unpack<T>(vector.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <typename T>
__device__ __forceinline__ uint4 pack(const Floats& values) {
  return {pack<T>(values.at[0], values.at[1]), pack<T>(values.at[2], values.at[3]),
          pack<T>(values.at[4], values.at[5]), pack<T>(values.at[6], values.at[7])};
}

__device__ __forceinline__ Floats load_floats(const float* source) {
  const float4 a = reinterpret_cast<const float4*>(source)[0];
  const float4 b = reinterpret_cast<const float4*>(source)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

/// The sum over each aligned run of kLanes lanes.
template <int kLanes = kWarpSize>
__device__ __forceinline__ float sum_lanes(float value) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <int kLanes = kWarpSize>
__device__ __forceinline__ float max_lanes(float value) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

inline constexpr float kLog2E = 1.4426950408889634F;

__device__ __forceinline__ float fast_sigmoid(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + fast_exp2(-x * kLog2E)));
  return result;
}

/// For a number that is not subnormal.
__device__ __forceinline__ float fast_rsqrt(float x) {
  float result;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// fminf and fmaxf would give the other operand.
__device__ __forceinline__ float min_keeping_nan(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ __forceinline__ float max_keeping_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

}  // namespace sailfin::cuda
