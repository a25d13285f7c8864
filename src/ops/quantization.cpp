#include "ops/quantization.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace sailfin {
namespace {

using CodeValues = std::array<float, 256>;

CodeValues list_values(Coding coding) {
  constexpr std::array kE2M1Magnitudes = {0.F, 0.5F, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F};
  CodeValues values = {};
  for (int index = 0; index < 1 << bits_of(coding); ++index) {
    const auto code = static_cast<std::uint8_t>(index);
    if (coding == Coding::kE4M3) {
      convert(&code, DType::kFloat8, &values[code], DType::kFloat32, 1);
    } else if (coding == Coding::kE2M1) {
      values[code] = code < 8 ? kE2M1Magnitudes[code] : -kE2M1Magnitudes[code - 8];
    } else {
      values[code] = code;
    }
  }
  return values;
}

const CodeValues& values_of(Coding coding) {
  static const std::array kValues = {list_values(Coding::kInt4), list_values(Coding::kInt8),
                                     list_values(Coding::kE4M3), list_values(Coding::kE2M1)};
  return kValues[static_cast<std::size_t>(coding)];
}

bool is_power_of_two(float scale) {
  constexpr std::uint32_t kSignAndMantissa = 0x807F'FFFF;
  return scale == 0x1p-127F ||
         (scale != 0 && (std::bit_cast<std::uint32_t>(scale) & kSignAndMantissa) == 0);
}

bool fits_bfloat16(float scale) { return (std::bit_cast<std::uint32_t>(scale) & 0xFFFF) == 0; }

bool fits_float16(float scale) {
  constexpr std::uint32_t kDroppedBits = 0x1FFF;
  constexpr float kLargest = 65504;
  if ((std::bit_cast<std::uint32_t>(scale) & kDroppedBits) != 0) return false;
  if (std::fabs(scale) >= 0x1p-14F) return std::fabs(scale) <= kLargest;
  const float subnormal_steps = scale * 0x1p24F;
  return subnormal_steps == static_cast<float>(static_cast<int>(subnormal_steps));
}

template <bool (*kHolds)(float)>
bool holds_for_all(std::span<const float> scales) {
  return std::ranges::all_of(scales, [](float scale) { return kHolds(scale); });
}

}  // namespace

float value_of(Coding coding, std::uint8_t code) { return values_of(coding)[code]; }

ScaleType narrowest_scale_type(std::span<const float> scales, DType preferred) {
  if (holds_for_all<is_power_of_two>(scales)) return ScaleType::kPowerOfTwo;
  const bool suits_bfloat16 = holds_for_all<fits_bfloat16>(scales);
  if (suits_bfloat16 && preferred == DType::kBFloat16) return ScaleType::kBFloat16;
  if (holds_for_all<fits_float16>(scales)) return ScaleType::kFloat16;
  return suits_bfloat16 ? ScaleType::kBFloat16 : ScaleType::kFloat32;
}

void dequantize_row(const QuantizedWeight& weight, std::int64_t row, std::span<float> values) {
  const std::int64_t columns = std::ssize(values);
  const CodeValues& table = values_of(weight.coding);
  const std::uint8_t* codes = weight.codes.at(row * weight.row_bytes(columns));
  const bool has_nibbles = bits_of(weight.coding) == 4;
  std::int64_t group = row * weight.groups(columns);
  const std::int64_t code_columns = weight.code_columns(columns);
  for (std::int64_t first = 0; first < code_columns; first += weight.group_size, ++group) {
    const float scale = weight.scales[group];
    const float zero =
        weight.zero_points.empty() ? default_zero_point(weight.coding) : weight.zero_points[group];
    for (std::int64_t k = first; k < std::min(first + weight.group_size, code_columns); ++k) {
      const int code = has_nibbles ? codes[k / 2] >> (k % 2 * 4) & 0xF : codes[k];
      const std::int64_t column = weight.permutation.empty() ? k : weight.permutation[k];
      if (column != kPaddingColumn) values[column] = (table[code] - zero) * scale;
    }
  }
}

}  // namespace sailfin
