// Vectors of floats. Like the other files of this folder, this one is included once for each
// instruction set, which is what its guard allows.

#if defined(SAILFIN_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_VECTOR_INL_H
#undef SAILFIN_CPU_VECTOR_INL_H
#else
#define SAILFIN_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numbers>

#include "backends/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace sailfin::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kMaxLanes>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;

inline constexpr int kLanes = hn::MaxLanes(Floats());
static_assert(kRunLength % kLanes == 0, "a vector must not straddle two runs or two pages");
/// The values in one column of a PackedWeight's panel.
inline constexpr std::int64_t kPanelWidth = 2 * std::int64_t{kLanes};
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of(Vector lanes) { return hn::GetLane(hn::SumOfLanes(Floats(), lanes)); }
HWY_INLINE float max_of(Vector lanes) {
#if HWY_TARGET == HWY_EMU128
  // Highway's emulation never answers below the lowest finite float.
  if (hn::AllTrue(Floats(), hn::Eq(lanes, splat(kMinusInfinity)))) return kMinusInfinity;
#endif
  return hn::GetLane(hn::MaxOfLanes(Floats(), lanes));
}

HWY_INLINE Vector load(const float* source) { return hn::LoadU(Floats(), source); }

/// Widens 16-bit values.
template <typename Narrow>
HWY_INLINE Vector load(const Narrow* source) {
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<Narrow, Floats>(), source));
}

using Shorts = hn::Rebind<std::int16_t, Floats>;

HWY_INLINE hn::Vec<Shorts> load_signed_bytes(const void* source) {
  const auto bytes =
      hn::LoadU(hn::Rebind<std::int8_t, Floats>(), static_cast<const std::int8_t*>(source));
  return hn::PromoteTo(Shorts(), bytes);
}

/// Takes the bits under `mask` for a float16. Unlike a float32's, its subnormals cost no time.
HWY_INLINE Vector widen_half_bits(hn::Vec<Shorts> bits, std::uint16_t mask) {
  const auto kept = hn::And(bits, hn::Set(Shorts(), static_cast<std::int16_t>(mask)));
  return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), kept));
}

/// A value of DType::kFloat8.
enum class Float8 : std::uint8_t {};
inline constexpr float kFloat8Unit = 256;

/// Gives the values in units of kFloat8Unit, which callers fold into a scale. NaN comes out as 480.
HWY_INLINE Vector load(const Float8* source) {
  constexpr std::uint16_t kAllButTheHighestExponentBit = 0xBFFF;
  return widen_half_bits(hn::ShiftLeft<7>(load_signed_bytes(source)), kAllButTheHighestExponentBit);
}

HWY_INLINE void store(Vector lanes, float* target) { hn::StoreU(lanes, Floats(), target); }

/// Reads at most `count` values, and gives the other lanes `filler`.
HWY_INLINE Vector load_up_to(const float* source, std::int64_t count, float filler = 0) {
  if (HWY_LIKELY(count >= kLanes)) return load(source);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? source[i] : filler;
  return load(lanes);
}

/// Writes at most `count` values, which may be none.
HWY_INLINE void store_up_to(Vector lanes, float* target, std::int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) {
    store(lanes, target);
  } else if (count > 0) {
    hn::BlendedStore(lanes, hn::FirstN(Floats(), count), Floats(), target);
  }
}

HWY_INLINE void prefetch_to_second_level(const void* address) {
  __builtin_prefetch(address, /*rw=*/0, /*locality=*/2);
}

/// exp(x) for x <= 0, within two units in the last place. Unlike Highway's, it keeps NaN, and
/// it gives zero well before subnormal numbers, which would slow the products that follow.
HWY_INLINE Vector exp_of_nonpositive(Vector x) {
  constexpr float kSmallestArgument = -64;
  constexpr int kMantissaBits = 23;
  constexpr float kExponentBias = 127;
  // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
  constexpr float kRounder = 0x1.8p23F + kExponentBias;
  // The high part is short, so its product with a small integer is exact.
  constexpr float kLn2High = 0x1.63p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  constexpr float kTaylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};

  // exp(x) = 2^n * exp(rest), with |rest| <= ln(2) / 2.
  const Vector rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Vector n = hn::Sub(rounded, splat(kRounder));
  const Vector rest = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  Vector series = splat(1.F / 5040);
#pragma GCC unroll 8
  for (const float coefficient : kTaylor) series = hn::MulAdd(series, rest, splat(coefficient));
  const Vector power =
      hn::BitCast(Floats(), hn::ShiftLeft<kMantissaBits>(hn::BitCast(Words(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(kSmallestArgument)), hn::Mul(series, power));
}

}  // namespace sailfin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
