#pragma once

// How an all-reduce's values travel. A warp codes 32 vectors as one packet, in which four lanes
// share a scale:
//
//   plain  | 32 x 16 bytes                                   |
//   FP8    | 32 x 8 bytes              | 8 scales |
//   INT6   | 32 x 4 bytes | 32 x 2 bytes | 8 scales |
//   INT4   | 32 x 4 bytes | 8 scales |
//
// Packets lie kPacketBytes apart, however little of that is written.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/plans/peer_memory.h"
#include "backends/cuda/ptx/fp8.cuh"

namespace sailfin::cuda {

static_assert(kPacketValues == kWarpSize * kVectorSize && kPacketBytes == kWarpSize * sizeof(uint4),
              "a packet is a vector from each lane");

inline constexpr int kLanesPerScale = 4;
inline constexpr float kLargestHalf = 65504;

/// Keeps a NaN.
__device__ __forceinline__ float saturate_to_half(float value) {
  return fabsf(value) > kLargestHalf ? copysignf(kLargestHalf, value) : value;
}

/// Values of type T as they are, or as saturated float16 if Wire is another type.
template <typename T, typename Wire = T>
struct PlainCodec {
  using Code = uint4;

  __device__ __forceinline__ Code encode(Floats values) const {
    if constexpr (!std::is_same_v<T, Wire>) {
      for (float& value : values.at) value = saturate_to_half(value);
    }
    return pack<Wire>(values);
  }
  __device__ __forceinline__ Floats decode(const Code& code) const { return unpack<Wire>(code); }

  __device__ static void store(std::byte* packet, int lane, const Code& code) {
    reinterpret_cast<uint4*>(packet)[lane] = code;
  }
  __device__ static Code load(const std::byte* packet, int lane) {
    return reinterpret_cast<const uint4*>(packet)[lane];
  }
};

/// FP8 for 8 bits, and else integers.
template <int kBits>
struct ScaledCodec {
  struct Code {
    /// The first value's are lowest.
    std::uint64_t bits;
    std::uint16_t scale;
  };

  /// For a whole warp.
  __device__ __forceinline__ Code encode(Floats values) const {
    if (is_half) {
      for (float& value : values.at) value = saturate_to_half(value);
    }
    const float extreme = find_extreme(values);
    const float exact = kIsFp8 ? fabsf(extreme) / kLargestFloat8 : -extreme / kOffset;
    Code code = {0, static_cast<std::uint16_t>(is_half ? pack<__half>(exact, 0)
                                                       : pack<__nv_bfloat16>(exact, 0))};
    const float factor = scale_of(code) == 0 ? 0 : 1 / scale_of(code);
    if constexpr (kIsFp8) {
      const uint2 codes = pack_codes(values, factor);
      code.bits = codes.x | std::uint64_t{codes.y} << 32;
    } else {
#pragma unroll
      for (int i = 0; i < kVectorSize; ++i) {
        const float level = fminf(fmaxf(values.at[i] * factor, -kOffset), kOffset - 1);
        code.bits |= std::uint64_t{__float_as_uint(level + kWhole) & kMask} << (i * kBits);
      }
    }
    return code;
  }

  __device__ __forceinline__ Floats decode(const Code& code) const {
    const float scale = scale_of(code);
    Floats values;
    if constexpr (kIsFp8) {
#pragma unroll
      for (int i = 0; i < kVectorSize / 2; ++i) {
        const int word = i / 2;
        const int first = 4 * word + i % 2;
        const float2 pair =
            unpack<__half>(widen_codes<__half>(code.bits >> (32 * word), i % 2 != 0));
        values.at[first] = pair.x * (kWidenedUnit<__half> * scale);
        values.at[first + 2] = pair.y * (kWidenedUnit<__half> * scale);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kVectorSize; ++i) {
        const std::uint32_t level = (code.bits >> (i * kBits)) & kMask;
        values.at[i] = (__uint_as_float(kWholeBits | level) - kWhole) * scale;
      }
    }
    return values;
  }

  __device__ static void store(std::byte* packet, int lane, const Code& code) {
    reinterpret_cast<Word*>(packet)[lane] = code.bits;
    auto* rest = reinterpret_cast<std::uint16_t*>(packet + kWarpSize * sizeof(Word));
    if constexpr (kBits == 6) rest[lane] = code.bits >> 32;
    if (lane % kLanesPerScale == 0) rest[kFirstScale + lane / kLanesPerScale] = code.scale;
  }

  __device__ static Code load(const std::byte* packet, int lane) {
    const auto* rest = reinterpret_cast<const std::uint16_t*>(packet + kWarpSize * sizeof(Word));
    Code code = {reinterpret_cast<const Word*>(packet)[lane],
                 rest[kFirstScale + lane / kLanesPerScale]};
    if constexpr (kBits == 6) code.bits |= std::uint64_t{rest[lane]} << 32;
    return code;
  }

  /// Whether scales are float16, or else bfloat16.
  bool is_half;

 private:
  static constexpr bool kIsFp8 = kBits == 8;
  using Word = std::conditional_t<kIsFp8, std::uint64_t, std::uint32_t>;
  static constexpr int kFirstScale = kBits == 6 ? kWarpSize : 0;
  /// Integers are stored with this added.
  static constexpr int kOffset = 1 << (kBits - 1);
  static constexpr std::uint32_t kMask = (1 << kBits) - 1;
  // From 2^23 on, a float's last bits are a whole number, so adding converts at full speed.
  static constexpr std::uint32_t kWholeBits = 0x4B00'0000;
  static constexpr float kWhole = 0x1p23F + kOffset;

  __device__ float scale_of(const Code& code) const {
    return is_half ? unpack<__half>(code.scale).x : unpack<__nv_bfloat16>(code.scale).x;
  }

  /// The value of greatest magnitude among those that share a scale. A NaN is the greatest, and so
  /// reaches the result.
  __device__ static float find_extreme(const Floats& values) {
    std::uint32_t key = 0;
    for (const float value : values.at) {
      key = max(key, __funnelshift_l(__float_as_uint(value), __float_as_uint(value), 1));
    }
#pragma unroll
    for (int step = 1; step < kLanesPerScale; step *= 2) {
      key = max(key, __shfl_xor_sync(kAllLanes, key, step));
    }
    return __uint_as_float(__funnelshift_r(key, key, 1));
  }
};

}  // namespace sailfin::cuda
