// Turns the columns of a QuantizedPanels into floats, in registers. Products then see the values
// of the dequantized weight, in the same order as those of any other.

#if defined(SAILFIN_CPU_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CODES_INL_H
#undef SAILFIN_CPU_CODES_INL_H
#else
#define SAILFIN_CPU_CODES_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "backends/cpu/quantized_panels.h"
#include "backends/cpu/simd/vector-inl.h"
#include "ops/quantization.h"

HWY_BEFORE_NAMESPACE();
namespace sailfin::cpu::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;

HWY_INLINE hn::Vec<Integers> load_bytes(const std::uint8_t* source) {
  return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), source));
}

HWY_INLINE Vector load_as(DType type, const std::byte* source, int first) {
  if (type == DType::kFloat32) return load(reinterpret_cast<const float*>(source) + first);
  if (type == DType::kFloat16) return load(reinterpret_cast<const hwy::float16_t*>(source) + first);
  return load(reinterpret_cast<const hwy::bfloat16_t*>(source) + first);
}

/// Walks down a panel, as a Source of tile-inl.h.
template <Coding kCoding>
class CodeSource {
 public:
  /// Each takes up to four registers for its scales.
  static constexpr int kMostStrands = HWY_TARGET == HWY_AVX3 ? 3 : 2;

  CodeSource() = default;
  HWY_INLINE CodeSource(const PanelWeight& weight, std::int64_t panel, std::int64_t column = 0)
      : weight_(static_cast<const QuantizedPanels*>(&weight)),
        panel_(panel),
        next_group_(column / weight_->group_size),
        codes_(weight_->codes(panel) + column * kColumnBytes) {}

  /// A group is whole runs, so no other starts before the next call.
  HWY_INLINE void seek(std::int64_t column) {
    constexpr std::size_t kDistance = 2048;
#pragma GCC unroll 8
    for (std::size_t line = 0; line < kRunLength * kColumnBytes; line += kCacheLine) {
      prefetch_to_second_level(codes_ + kDistance + line);
    }
    if (column >= group_end_) start_group();
  }

  HWY_INLINE void next(Vector& first, Vector& second) {
    load_codes(first, second);
    codes_ += kColumnBytes;
    if constexpr (is_integer(kCoding)) {
      if (subtracts_first_) [[unlikely]] {
        first = hn::Mul(hn::Add(first, first_offset_), first_scale_);
        second = hn::Mul(hn::Add(second, second_offset_), second_scale_);
        return;
      }
      first = hn::MulAdd(first, first_scale_, first_offset_);
      second = hn::MulAdd(second, second_scale_, second_offset_);
    } else {
      first = hn::Mul(first, first_scale_);
      second = hn::Mul(second, second_scale_);
    }
  }

 private:
  static constexpr std::size_t kColumnBytes = kPanelWidth * bits_of(kCoding) / 8;
  /// Float codes are read as float16, whose exponent has a larger bias.
  static constexpr float kUnit = kCoding == Coding::kE4M3   ? kFloat8Unit
                                 : kCoding == Coding::kE2M1 ? 0x1p14F
                                                            : 1;

  HWY_INLINE void load_codes(Vector& first, Vector& second) const {
    if constexpr (kCoding == Coding::kInt4) {
      const auto pairs = load_bytes(codes_);
      first = hn::ConvertTo(Floats(), hn::And(pairs, hn::Set(Integers(), 0xF)));
      second = hn::ConvertTo(Floats(), hn::ShiftRight<4>(pairs));
    } else if constexpr (kCoding == Coding::kInt8) {
      first = hn::ConvertTo(Floats(), load_bytes(codes_));
      second = hn::ConvertTo(Floats(), load_bytes(codes_ + kLanes));
    } else if constexpr (kCoding == Coding::kE4M3) {
      first = load(reinterpret_cast<const Float8*>(codes_));
      second = load(reinterpret_cast<const Float8*>(codes_) + kLanes);
    } else {
      // The sign, the exponent's two lowest bits and the mantissa's highest.
      constexpr std::uint16_t kE2M1Bits = 0x8E00;
      const auto pairs = load_signed_bytes(codes_);
      first = widen_half_bits(hn::ShiftRight<3>(hn::ShiftLeft<12>(pairs)), kE2M1Bits);
      second = widen_half_bits(hn::ShiftLeft<5>(pairs), kE2M1Bits);
    }
  }

  HWY_INLINE void start_group() {
    const std::byte* scales = weight_->scales(panel_, next_group_);
    first_scale_ = hn::Mul(load_as(weight_->scale_type, scales, 0), splat(kUnit));
    second_scale_ = hn::Mul(load_as(weight_->scale_type, scales, kLanes), splat(kUnit));
    if constexpr (is_integer(kCoding)) {
      Vector first_zero = splat(default_zero_point(kCoding));
      Vector second_zero = first_zero;
      if (const std::uint8_t* zeros = weight_->zero_points(panel_, next_group_)) {
        first_zero = hn::ConvertTo(Floats(), load_bytes(zeros));
        second_zero = hn::ConvertTo(Floats(), load_bytes(zeros + kLanes));
        subtracts_first_ = weight_->scale_type == DType::kFloat32;
      }
      first_offset_ = hn::Neg(subtracts_first_ ? first_zero : hn::Mul(first_zero, first_scale_));
      second_offset_ =
          hn::Neg(subtracts_first_ ? second_zero : hn::Mul(second_zero, second_scale_));
    }
    group_end_ = ++next_group_ * weight_->group_size;
  }

  Vector first_scale_ = {};
  Vector second_scale_ = {};
  Vector first_offset_ = {};
  Vector second_offset_ = {};
  /// A zero point times a float32 scale would be rounded, and a weight of zero would not be zero.
  bool subtracts_first_ = false;
  const QuantizedPanels* weight_ = nullptr;
  std::int64_t panel_ = 0;
  std::int64_t next_group_ = 0;
  std::int64_t group_end_ = 0;
  const std::uint8_t* codes_ = nullptr;
};

/// Writes `count` columns, from one that starts a run, as a float32 panel holds them.
template <Coding kCoding>
HWY_NOINLINE void dequantize_columns(const PanelWeight& weight, std::int64_t panel,
                                     std::int64_t first_column, std::int64_t count, float* target) {
  CodeSource<kCoding> source(weight, panel, first_column);
  for (std::int64_t k = 0; k < count;) {
    source.seek(first_column + k);
    for (const std::int64_t end = std::min(k + kRunLength, count); k < end; ++k) {
      Vector first;
      Vector second;
      source.next(first, second);
      store(first, target + k * kPanelWidth);
      store(second, target + k * kPanelWidth + kLanes);
    }
  }
}

}  // namespace sailfin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
