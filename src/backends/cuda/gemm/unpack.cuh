#pragma once

// From the records of MixedLayout to tensor-core fragments, without conversion instructions.
//
// A code's bits, in the right place, already are a tiny 16-bit float: an integer of up to 8 bits
// is a subnormal one, and a small float differs only in its exponent's bias. The stored scale makes
// up for that, and only the scaling rounds.

#include <cstdint>
#include <type_traits>

#include "backends/cuda/plans/mixed_layout.h"
#include "backends/cuda/ptx/ampere.cuh"
#include "backends/cuda/ptx/fp8.cuh"
#include "ops/quantization.h"

namespace sailfin::cuda {

/// Codes of the rows r + 8 of a strip are used where they lie, this many bits up.
constexpr int high_row_shift(Coding coding) { return coding == Coding::kInt4 ? 4 : 0; }

/// What a stored scale, at most 1 before, was multiplied by.
template <typename T>
constexpr float stored_scale_factor(Coding coding) {
  if (coding == Coding::kE4M3) return kWidenedUnit<T>;
  if (coding == Coding::kE2M1) return kIsHalf<T> ? 0x1p14F : 0x1p126F;
  return kIsHalf<T> ? 0x1p15F : 0x1p127F;
}

/// What the sums lack after that, because no 16-bit scale can make up for all of a subnormal.
template <typename T>
constexpr float sums_factor(Coding coding) {
  if (!is_integer(coding)) return 1;
  return kIsHalf<T> ? 0x1p9F : 0x1p6F;
}

constexpr std::uint32_t stored_zero_points(Coding coding, unsigned low, unsigned high) {
  return low | high << (16 + high_row_shift(coding));
}

constexpr std::uint32_t usual_zero_points(Coding coding) {
  return stored_zero_points(coding, default_zero_point(coding), default_zero_point(coding));
}

inline constexpr std::uint32_t kBothHalves = 0x1'0001;
inline constexpr std::uint32_t kBothSigns = 0x8000 * kBothHalves;

// In bfloat16, the sign and the magnitude of an FP4 code lie apart. A word holds three pairs in
// that pattern, rotated by 3 bits each. The fourth has the bits that are left, which one
// multiplication spreads.
inline constexpr std::uint32_t kFp4Pattern = 0x81C0 * kBothHalves;
inline constexpr std::uint32_t kFp4Leftovers = 0x1B * kBothHalves;

/// The bits of a word that hold its pair number `field`. Each half of `codes` has one of them.
template <typename T>
__device__ __forceinline__ std::uint32_t place_pair(Coding coding, std::uint32_t codes, int field) {
  if (kIsHalf<T> || coding != Coding::kE2M1) return codes << field * bits_of(coding);
  const std::uint32_t pair = (codes << 6 & 0x1C0 * kBothHalves) | (codes << 12 & kBothSigns);
  if (field < 3) return __funnelshift_l(pair, pair, 3 * field);
  return (pair >> 3 & 0x18 * kBothHalves) | (pair >> 8 & kBothHalves) |
         (pair >> 14 & 2 * kBothHalves);
}

/// That pair as two values of T.
template <typename T, Coding kCoding>
__device__ __forceinline__ std::uint32_t extract_pair(std::uint32_t word, int field) {
  if constexpr (kCoding == Coding::kInt4) {
    return word >> field / 2 * 8 & (0xF << field % 2 * 4) * kBothHalves;
  } else if constexpr (kCoding == Coding::kInt8) {
    return __byte_perm(word, 0, field == 0 ? 0x4240 : 0x4341);
  } else if constexpr (kCoding == Coding::kE4M3) {
    return widen_codes<T>(word, field == 1);
  } else if constexpr (kIsHalf<T>) {
    const std::uint32_t top = word << (12 - 4 * field);
    return mask_and_set(top >> 3, 0x0E00 * kBothHalves, top & kBothSigns);
  } else {
    constexpr std::uint32_t kSpread = 1 << 3 | 1 << 8 | 1 << 14;
    return kFp4Pattern &
           (field < 3 ? __funnelshift_r(word, word, 3 * field) : (word & kFp4Leftovers) * kSpread);
  }
}

/// This lane's vector number `index` of a record in shared memory.
__device__ __forceinline__ uint4 load_record_codes(SharedAddress record, int index) {
  return load_shared(record + (index * kWarpSize + threadIdx.x % kWarpSize) * 16);
}

/// Where this lane's scales for a step are.
__device__ __forceinline__ SharedAddress record_scales(const MixedLayout& layout,
                                                       SharedAddress record, int step) {
  return record + (threadIdx.x % kWarpSize & ~3) + layout.step_offsets[step];
}

/// What an Unpacker may count on.
enum class Runs : std::uint8_t {
  kAny,
  /// Of at least four steps, which spares three loads of four.
  kLong,
  /// And without zero points. The usual one is a power of two, so its product with the scale is
  /// exact, and one instruction does.
  kLongAndSymmetric,
  /// Whole chunks. One instruction takes the zero points away, and the scales are left to the
  /// chunk's sums.
  kWhole,
};

/// Reads one lane's share of a record in shared memory.
template <typename T, Coding kCoding, Runs kRuns = Runs::kAny>
class Unpacker {
 public:
  static constexpr bool kLeavesScales = kRuns == Runs::kWhole;

  /// For steps 0 to kChunkSteps - 1 in turn, in an unrolled loop.
  __device__ __forceinline__ void unpack(const MixedLayout& layout, SharedAddress record, int step,
                                         std::uint32_t (&fragment)[4]) {
    if (step % kFields == 0) load_codes(record, step / kFields);
    if (kRuns == Runs::kAny || step % (kLeavesScales ? kChunkSteps : 4) == 0)
      load_scales(layout, record, step);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = step % kFields * 4 + i;
      const auto own = [&](const Pair& rows) {
        return i % 2 == 0 ? Pair{rows.x, rows.x} : Pair{rows.y, rows.y};
      };
      Pair values = as_pair(extract_pair<T, kCoding>(codes_[pair / kFields], pair % kFields));
      if constexpr (kRuns == Runs::kLongAndSymmetric) {
        values = __hfma2(values, own(scales_), own(offsets_));
      } else if constexpr (kLeavesScales) {
        values = __hfma2(values, unit(), own(offsets_));
      } else {
        if (is_integer(kCoding)) values = __hsub2(values, own(offsets_));
        values = __hmul2(values, own(scales_));
      }
      fragment[i] = reinterpret_cast<const std::uint32_t&>(values);
    }
  }

  /// Those that it left, for the lane's two rows.
  __device__ float2 left_scales() const {
    const float2 stored = cuda::unpack<T>(reinterpret_cast<const std::uint32_t&>(scales_));
    constexpr float kInverse = 1 / stored_scale_factor<T>(kCoding);
    return {stored.x * kInverse, stored.y * kInverse};
  }

 private:
  using Pair = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;
  static constexpr int kBits = bits_of(kCoding);
  /// In half a word. A 16-byte vector holds as many steps.
  static constexpr int kFields = 16 / kBits;
  static constexpr std::uint32_t kUsualZeroPoints = usual_zero_points(kCoding);

  static __device__ Pair as_pair(std::uint32_t bits) { return reinterpret_cast<const Pair&>(bits); }

  /// A stored scale of 1.
  static __device__ Pair unit() { return as_pair((kIsHalf<T> ? 0x7800 : 0x7F00) * kBothHalves); }

  __device__ __forceinline__ void load_codes(SharedAddress record, int index) {
    const uint4 vector = load_record_codes(record, index);
    codes_[0] = vector.x;
    codes_[1] = vector.y;
    codes_[2] = vector.z;
    codes_[3] = vector.w;
  }

  __device__ __forceinline__ void load_scales(const MixedLayout& layout, SharedAddress record,
                                              int step) {
    const SharedAddress own = record_scales(layout, record, step);
    scales_ = as_pair(load_shared_word(own));
    if constexpr (kRuns == Runs::kLongAndSymmetric) {
      offsets_ = __hmul2(scales_, as_pair(kUsualZeroPoints | kBothSigns));
    } else if constexpr (kLeavesScales) {
      offsets_ = __hmul2(unit(), as_pair(load_shared_word(own + kScalesBytes) | kBothSigns));
    } else if (is_integer(kCoding) && layout.has_zero_points) {
      offsets_ = as_pair(load_shared_word(own + kScalesBytes));
    }
  }

  std::uint32_t codes_[4] = {};
  Pair scales_ = as_pair(0);
  /// The zero points, or what they take away after scaling.
  Pair offsets_ = as_pair(kUsualZeroPoints);
};

/// Calls `function` with the unpacker for `layout`. One kernel so serves all codings, and they
/// share its epilogue, which is most of its code. Wide tiles have time to spare, and no registers
/// for another loop.
template <typename T, bool kIsWide, bool kScalesSums = false, typename Function>
__device__ __forceinline__ void with_unpacker(const MixedLayout& layout, const Function& function,
                                              bool may_scale_sums = false) {
  if (layout.coding == Coding::kInt4) {
    const bool is_long = layout.run_shift >= 2;
    if constexpr (kScalesSums) {
      if (layout.has_zero_points && layout.runs() == 1 && may_scale_sums)
        return function(Unpacker<T, Coding::kInt4, Runs::kWhole>());
    }
    if (is_long && !layout.has_zero_points) {
      function(Unpacker<T, Coding::kInt4, Runs::kLongAndSymmetric>());
    } else if (is_long && !kIsWide) {
      function(Unpacker<T, Coding::kInt4, Runs::kLong>());
    } else {
      function(Unpacker<T, Coding::kInt4>());
    }
  } else if (layout.coding == Coding::kInt8) {
    function(Unpacker<T, Coding::kInt8>());
  } else if (layout.coding == Coding::kE4M3) {
    function(Unpacker<T, Coding::kE4M3>());
  } else {
    function(Unpacker<T, Coding::kE2M1>());
  }
}

}  // namespace sailfin::cuda
