#include "checkpoint/quant/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "core/parallel.h"
#include "ops/quantization.h"

namespace sailfin {
namespace {

/// Loops of a fixed length are the ones that compilers vectorize.
constexpr std::size_t kRun = 16;

/// Compares bits, by which NaN is the largest.
std::int32_t largest_magnitude_bits(std::span<const float> values) {
  const auto magnitude = [](float value) { return std::bit_cast<std::int32_t>(std::fabs(value)); };
  std::array<std::int32_t, kRun> largest = {};
  for (; values.size() >= kRun; values = values.subspan(kRun)) {
    for (std::size_t i = 0; i < kRun; ++i) largest[i] = std::max(largest[i], magnitude(values[i]));
  }
  for (const float value : values) largest[0] = std::max(largest[0], magnitude(value));
  return std::ranges::max(largest);
}

void divide(std::span<float> values, float divisor) {
  for (; values.size() >= kRun; values = values.subspan(kRun)) {
    for (std::size_t i = 0; i < kRun; ++i) values[i] /= divisor;
  }
  for (float& value : values) value /= divisor;
}

float scale_for(float largest, const Scheme& scheme) {
  const float scale = std::max(largest / kLargestFloat8, std::numeric_limits<float>::min());
  if (!scheme.is_mx() || !std::isfinite(scale)) return scale;
  constexpr std::uint32_t kMantissa = 0x007F'FFFF;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(scale) + kMantissa) & ~kMantissa);
}

class Quantizer {
 public:
  Quantizer(const WeightSource& source, const Scheme& scheme)
      : source_(source),
        scheme_(scheme),
        columns_(source.columns),
        weight_(scheme.empty_weight(columns_)),
        codes_(std::make_unique_for_overwrite<std::uint8_t[]>(source.rows() * columns_)) {
    weight_.scales.resize(source.rows() * weight_.groups(columns_));
  }

  std::optional<QuantizedWeight> run() && {
    constexpr std::int64_t kBandRows = 128;
    std::int64_t part_start = 0;
    for (const WeightPart& part : source_.parts) {
      const auto quantize_band = [&](std::int64_t first, std::int64_t end) {
        std::vector<float> block(scheme_.block_rows * columns_);
        for (std::int64_t row = first; row < end; row += scheme_.block_rows) {
          const std::int64_t rows = std::min(scheme_.block_rows, end - row);
          read_rows(part, part_start, row, rows, block.data());
          quantize_rows(part_start + row, rows, block.data());
        }
      };
      for_ranges_in_parallel(part.rows, round_up(kBandRows, scheme_.block_rows), quantize_band);
      part_start += part.rows;
    }
    if (!std::ranges::all_of(weight_.scales, [](float scale) { return std::isfinite(scale); })) {
      return std::nullopt;
    }
    weight_.codes = {std::move(codes_)};
    weight_.scale_type = narrowest_scale_type(weight_.scales, source_.type);
    return std::move(weight_);
  }

 private:
  void read_rows(const WeightPart& part, std::int64_t part_start, std::int64_t first,
                 std::int64_t rows, float* values) const {
    if (!source_.quantized) {
      convert(static_cast<const std::byte*>(part.data) + first * columns_ * size_of(part.type),
              part.type, values, DType::kFloat32, rows * columns_);
      return;
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      dequantize_row(*source_.quantized, part_start + first + row,
                     std::span(values + row * columns_, columns_));
    }
  }

  void quantize_rows(std::int64_t first, std::int64_t rows, float* values) {
    const std::int64_t groups = weight_.groups(columns_);
    for (std::int64_t group = 0; group < groups; ++group) {
      const std::int64_t column = group * weight_.group_size;
      const auto group_in = [&](std::int64_t row) {
        return std::span(values + row * columns_ + column,
                         std::min(weight_.group_size, columns_ - column));
      };
      std::int32_t largest = 0;
      for (std::int64_t row = 0; row < rows; ++row) {
        largest = std::max(largest, largest_magnitude_bits(group_in(row)));
      }
      const float scale = scale_for(std::bit_cast<float>(largest), scheme_);
      for (std::int64_t row = 0; row < rows; ++row) {
        divide(group_in(row), scale);
        weight_.scales[(first + row) * groups + group] = scale;
      }
    }
    convert(values, DType::kFloat32, &codes_[first * columns_], DType::kFloat8, rows * columns_);
  }

  const WeightSource& source_;
  Scheme scheme_;
  std::int64_t columns_;
  QuantizedWeight weight_;
  std::unique_ptr<std::uint8_t[]> codes_;
};

}  // namespace

std::optional<QuantizedWeight> quantize_to_fp8(const WeightSource& source, const Scheme& scheme) {
  return Quantizer(source, scheme).run();
}

}  // namespace sailfin
