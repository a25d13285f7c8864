#pragma once

#include "checkpoint/quant/formats/format.h"

namespace sailfin {

/// Where the formats of FP8 and FP4 differ.
struct FloatLayout {
  std::string_view codes = "weight";
  /// Otherwise they multiply, even under the name `weight_scale_inv`.
  bool scales_divide = false;
  // NVFP4's scales for a whole tensor.
  std::string_view tensor_scale = "weight_scale_2";
  bool tensor_scale_divides = false;
  std::string_view input_scale = "input_scale";
};

/// From a tensor that has one row of codes after another, whatever its `shape`.
void read_codes(TensorReader& reader, const std::string& name, Part& part, const Shape& shape);

/// Reads the codes, the scales in `weight_scale` or `weight_scale_inv`, and a static `input_scale`.
void read_float_part(TensorReader& reader, Part& part, const FloatLayout& layout = {});

/// Dynamic FP8 in the blocks that `key` gives as [rows, columns].
Scheme read_fp8_blocks(const Config& settings, std::string_view key);

/// Checks one of compressed-tensors' objects for weights, inputs or the cache, which ModelOpt
/// writes too.
void check_values(const Config& values);
/// The same for values that must be FP8.
void check_fp8_values(const Config& values);

/// Inputs that a checkpoint would round to FP4 are left as they are.
inline constexpr Scheme kMxfp4 = {.coding = Coding::kE2M1, .group_size = kMxGroup};
inline constexpr Scheme kNvfp4 = {.coding = Coding::kE2M1, .group_size = kNvfp4Group};

}  // namespace sailfin
