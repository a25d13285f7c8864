// Highway compiles this file once for each instruction set, and picks one at run time.

#include "images/weighted_sums.h"

#include <array>
#include <cstring>

#include "images/pixels.h"

#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "images/weighted_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sailfin::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int32_t kHalf = 1 << (kWeightBits - 1);

/// The weighted sum of vectors of bytes that lie `pitch` apart.
template <typename Words>
HWY_INLINE void sum_vectors(Words words, const std::uint8_t* old, std::size_t pitch,
                            std::span<const std::int32_t> weights, std::uint8_t* target) {
  const hn::Rebind<std::uint8_t, Words> bytes;
  auto sums = hn::Set(words, kHalf);
  for (const std::int32_t weight : weights) {
    const auto values = hn::PromoteTo(words, hn::LoadU(bytes, old));
    sums = hn::Add(sums, hn::Mul(values, hn::Set(words, weight)));
    old += pitch;
  }
  hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<kWeightBits>(sums)), bytes, target);
}

void sum_along_row(const std::uint8_t* row, std::span<const Run> runs, std::uint8_t* target) {
  // A pixel and a spare lane, or a single channel where there are no vectors.
  const hn::CappedTag<std::int32_t, 4> words;
  for (const Run& run : runs) {
    std::array<std::uint8_t, 4> pixel;
    for (std::size_t channel = 0; channel < kChannels; channel += hn::Lanes(words)) {
      sum_vectors(words, row + run.first * kChannels + channel, kChannels, run.weights,
                  &pixel[channel]);
    }
    std::memcpy(target, pixel.data(), kChannels);
    target += kChannels;
  }
}

void sum_rows(const std::uint8_t* rows, const Run& run, std::span<std::uint8_t> target) {
  const hn::ScalableTag<std::int32_t> words;
  const hn::CappedTag<std::int32_t, 1> word;
  const std::size_t length = target.size();
  const std::uint8_t* const first = rows + run.first * length;
  const std::span weights = run.weights;
  std::size_t done = 0;
  for (; done + hn::Lanes(words) <= length; done += hn::Lanes(words)) {
    sum_vectors(words, first + done, length, weights, &target[done]);
  }
  for (; done < length; ++done) sum_vectors(word, first + done, length, weights, &target[done]);
}

}  // namespace sailfin::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin {

HWY_EXPORT(sum_along_row);
HWY_EXPORT(sum_rows);

void sum_along_row(const std::uint8_t* row, std::span<const Run> runs, std::uint8_t* target) {
  HWY_DYNAMIC_DISPATCH(sum_along_row)(row, runs, target);
}

void sum_rows(const std::uint8_t* rows, const Run& run, std::span<std::uint8_t> target) {
  HWY_DYNAMIC_DISPATCH(sum_rows)(rows, run, target);
}

}  // namespace sailfin
#endif
