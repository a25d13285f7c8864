#include "random_weight.h"

#include <array>
#include <cmath>
#include <map>

#include "core/error.h"
#include "ops/quantization.h"

namespace sailfin::bench {
namespace {

struct Format {
  Coding coding;
  /// Zero means all columns.
  int group_size;
  /// What a checkpoint spends on each row's group.
  double group_bytes;
  InputScheme input = InputScheme::kNone;
  bool has_zero_points = false;
};

const Format& format_named(const std::string& name) {
  static const std::map<std::string, Format> kFormats = {
      {"w4", {Coding::kInt4, 128, 2}},
      {"w4_zeros", {Coding::kInt4, 128, 2.5, InputScheme::kNone, true}},
      {"w4_g32", {Coding::kInt4, 32, 2}},
      {"w4_channel", {Coding::kInt4, 0, 2}},
      {"w8", {Coding::kInt8, 128, 2}},
      {"fp8", {Coding::kE4M3, 0, 4, InputScheme::kFp8PerToken}},
      {"fp8_static", {Coding::kE4M3, 0, 0, InputScheme::kFp8Static}},
      {"fp8_block", {Coding::kE4M3, 128, 4.0 / 128, InputScheme::kFp8Per128}},
      {"fp8_weights", {Coding::kE4M3, 0, 4}},
      {"mxfp8", {Coding::kE4M3, 32, 1, InputScheme::kFp8Per32}},
      {"mxfp8_weights", {Coding::kE4M3, 32, 1}},
      {"mxfp4", {Coding::kE2M1, 32, 1}},
      {"nvfp4", {Coding::kE2M1, 16, 1}}};
  if (!kFormats.contains(name)) fail("there is no format '{}'", name);
  return kFormats.at(name);
}

}  // namespace

double WeightKind::bytes() const {
  if (format == "bf16") return 2.0 * rows * columns;
  const Format& form = format_named(format);
  const int groups = form.group_size == 0 ? 1 : ceil_div(columns, form.group_size);
  return rows * (columns * bits_of(form.coding) / 8.0 + groups * form.group_bytes);
}

WeightSource random_weight(const WeightKind& kind, std::uint64_t seed) {
  const WeightPart half = {nullptr, DType::kBFloat16, kind.rows / 2};
  const WeightPart whole = {nullptr, DType::kBFloat16, kind.rows};
  const float deviation = 1 / std::sqrt(static_cast<float>(kind.columns));
  WeightSource source = {.parts = kind.rows % 2 == 0 ? std::vector{half, half} : std::vector{whole},
                         .columns = kind.columns,
                         .activation = kind.activation,
                         .type = half.type,
                         .random_bound = std::sqrt(3.0F) * deviation,
                         .random_seed = seed};
  if (kind.format == "bf16") return source;

  const Format& form = format_named(kind.format);
  QuantizedWeight& weight = source.quantized.emplace();
  weight.coding = form.coding;
  weight.group_size = form.group_size == 0 ? kind.columns : form.group_size;
  weight.input_scheme = form.input;
  // Room for 28 deviations, which gated values need.
  if (form.input == InputScheme::kFp8Static) weight.input_scale = 0x1p-4F;
  constexpr std::array kTypicalValues = {4.6F, 74.0F, 100.0F, 2.9F};
  float scale = deviation / kTypicalValues.at(static_cast<int>(form.coding));
  if (form.group_bytes == 1) scale = std::exp2(std::round(std::log2(scale)));
  weight.scales.assign(kind.rows * weight.groups(kind.columns), scale);
  weight.scale_type = narrowest_scale_type({&scale, 1}, source.type);
  if (form.has_zero_points) {
    weight.zero_points.assign(weight.scales.size(), default_zero_point(form.coding));
  }
  return source;
}

}  // namespace sailfin::bench
