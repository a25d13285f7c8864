#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "ops/weights.h"

namespace sailfin {

/// The columns that share a scale in the MX formats, and in FP8 with blocks.
inline constexpr std::int64_t kMxGroup = 32;
inline constexpr std::int64_t kFp8Block = 128;
inline constexpr std::int64_t kNvfp4Group = 16;

/// How a module is quantized, in terms that belong to no file format.
struct Scheme {
  Coding coding = Coding::kInt4;
  /// The rows and columns that share a scale. No group size means all columns, and the files may
  /// then hold one scale for all rows too.
  std::int64_t block_rows = 1;
  std::int64_t group_size = 0;
  bool has_zero_points = false;
  /// Whether the groups are scattered over the columns.
  bool has_act_order = false;
  InputScheme input = InputScheme::kNone;

  bool operator==(const Scheme&) const = default;

  /// Whether the scales are powers of two.
  bool is_mx() const { return !is_integer(coding) && block_rows == 1 && group_size == kMxGroup; }
  /// Whether the files have E4M3 scales, and one more in float32 for the whole tensor.
  bool is_nvfp4() const { return coding == Coding::kE2M1 && group_size == kNvfp4Group; }
  /// Such as "int4 in groups of 128".
  std::string description() const;
  /// What a back end keeps of a matrix, give or take the width of its scales.
  std::size_t bytes(std::int64_t rows, std::int64_t columns) const;
  /// With all that follows from the scheme, and neither codes nor scales.
  QuantizedWeight empty_weight(std::int64_t columns) const;
};

/// Scheme::description(), or "not quantized".
std::string described(const std::optional<Scheme>& scheme);

/// FP8 weights whose inputs get their scales at run time, one for each of the weight's groups.
Scheme dynamic_fp8(std::int64_t block_rows = 1, std::int64_t group_size = 0);

}  // namespace sailfin
