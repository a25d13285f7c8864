#pragma once

// From the records of MixedLayout to tensor-core fragments, without conversion instructions.
//
// An integer becomes the low bits of a float whose last place is worth 1, and the zero point takes
// that float's own value away again. A small float's bits move into a 16-bit one's, and the scale
// makes up for the difference of their exponent biases. Only the scaling rounds.

#include <cstdint>
#include <type_traits>

#include "backends/cuda/plans/mixed_layout.h"
#include "backends/cuda/ptx/ampere.cuh"
#include "ops/quantization.h"

namespace sailfin::cuda {

/// What a stored scale was multiplied by.
template <typename T>
constexpr float scale_factor(Coding coding) {
  if (coding == Coding::kE4M3) return kIsHalf<T> ? 0x1p8F : 0x1p120F;
  if (coding == Coding::kE2M1) return kIsHalf<T> ? 0x1p14F : 0x1p126F;
  return 1;
}

/// What was added to a stored zero point.
template <typename T>
constexpr float zero_point_offset(Coding coding) {
  if (kIsHalf<T>) return 1024;
  return coding == Coding::kInt4 ? 128 : -128;
}

/// Reads one lane's share of a record in shared memory. With kHasLongRuns, runs have at least four
/// steps, which spares three loads of four.
template <typename T, Coding kCoding, bool kHasLongRuns = false>
class Unpacker {
 public:
  /// For steps 0 to kChunkSteps - 1 in turn, in an unrolled loop.
  __device__ __forceinline__ void unpack(const MixedLayout& layout, SharedAddress record, int step,
                                         std::uint32_t (&fragment)[4]) {
    if (step % kVectorSteps == 0) load_codes(record, step / kVectorSteps);
    if (!kHasLongRuns || step % 4 == 0) load_scales(layout, record, step);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = step % kVectorSteps * 4 + i;
      const auto own_half = [&](std::uint32_t both) {
        return i % 2 == 0 ? both_low(both) : both_high(both);
      };
      const Pair values = widen(codes_[pair / kFields], pair % kFields, own_half(zero_points_));
      const Pair scaled = __hmul2(values, own_half(scales_));
      fragment[i] = reinterpret_cast<const std::uint32_t&>(scaled);
    }
  }

 private:
  using Pair = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;
  static constexpr int kBits = bits_of(kCoding);
  static constexpr int kFields = 16 / kBits;
  /// The steps whose codes make up a 16-byte vector.
  static constexpr int kVectorSteps = kFields;
  static constexpr std::uint32_t kBothHalves = 0x1'0001;
  /// 1024 in float16, and 128 in bfloat16.
  static constexpr std::uint32_t kIntegerBase = (kIsHalf<T> ? 0x6400 : 0x4300) * kBothHalves;

  static __device__ Pair as_pair(std::uint32_t bits) { return reinterpret_cast<const Pair&>(bits); }
  static __device__ Pair both_low(std::uint32_t bits) { return {as_pair(bits).x, as_pair(bits).x}; }
  static __device__ Pair both_high(std::uint32_t bits) {
    return {as_pair(bits).y, as_pair(bits).y};
  }

  __device__ __forceinline__ void load_codes(SharedAddress record, int index) {
    const uint4 vector = load_shared(record + (index * kWarpSize + threadIdx.x % kWarpSize) * 16);
    codes_[0] = vector.x;
    codes_[1] = vector.y;
    codes_[2] = vector.z;
    codes_[3] = vector.w;
  }

  __device__ __forceinline__ void load_scales(const MixedLayout& layout, SharedAddress record,
                                              int step) {
    const SharedAddress own = record + (threadIdx.x % kWarpSize & ~3) + layout.step_offsets[step];
    scales_ = load_shared_word(own);
    if (is_integer(kCoding) && layout.has_zero_points) {
      zero_points_ = load_shared_word(own + kScalesBytes);
    }
  }

  static __device__ __forceinline__ Pair widen(std::uint32_t word, int field, Pair zero_points) {
    if constexpr (!is_integer(kCoding)) {
      constexpr int kShift = (kIsHalf<T> ? 5 : 8) - (kCoding == Coding::kE4M3 ? 4 : 2);
      constexpr std::uint32_t kMagnitude = ((0x8000 - (0x1'0000 >> kBits)) >> kShift) * kBothHalves;
      const std::uint32_t top = word << (16 - kBits * (field + 1));
      return as_pair(mask_and_set(top >> kShift, kMagnitude, top & 0x8000 * kBothHalves));
    } else if constexpr (kBits == 4 || kIsHalf<T>) {
      constexpr std::uint32_t kMask = ((1 << kBits) - 1) * kBothHalves;
      return __hsub2(as_pair(mask_and_set(word >> kBits * field, kMask, kIntegerBase)),
                     zero_points);
    } else {
      // bfloat16 has room for 7 bits. The eighth, inverted, turns a base of 128 into 256.
      const std::uint32_t codes = word >> kBits * field;
      const Pair rest = as_pair(mask_and_set(codes, 0x7F * kBothHalves, kIntegerBase));
      const Pair base = as_pair(mask_and_set(~codes, 0x80 * kBothHalves, kIntegerBase));
      return __hsub2(__hsub2(rest, base), zero_points);
    }
  }

  static constexpr float kUsualZeroPoint =
      default_zero_point(kCoding) + zero_point_offset<T>(kCoding);

  std::uint32_t codes_[4] = {};
  std::uint32_t scales_ = 0;
  std::uint32_t zero_points_ = pack<T>(kUsualZeroPoint, kUsualZeroPoint);
};

/// Calls `function` with the unpacker for `layout`. One kernel so serves all codings, and they
/// share its epilogue, which is most of its code.
template <typename T, typename Function>
__device__ __forceinline__ void with_unpacker(const MixedLayout& layout, const Function& function) {
  if (layout.coding == Coding::kInt4 && layout.run_shift >= 2) {
    function(Unpacker<T, Coding::kInt4, true>());
  } else if (layout.coding == Coding::kInt4) {
    function(Unpacker<T, Coding::kInt4>());
  } else if (layout.coding == Coding::kInt8) {
    function(Unpacker<T, Coding::kInt8>());
  } else if (layout.coding == Coding::kE4M3) {
    function(Unpacker<T, Coding::kE4M3>());
  } else {
    function(Unpacker<T, Coding::kE2M1>());
  }
}

}  // namespace sailfin::cuda
