#include "checkpoint/quant/scheme.h"

#include <fmt/core.h>

#include <algorithm>

namespace sailfin {
namespace {

std::string weights_of(const Scheme& scheme) {
  const int bits = bits_of(scheme.coding);
  if (scheme.is_mx()) return fmt::format("MXFP{}", bits);
  if (scheme.is_nvfp4()) return "NVFP4";
  const char* kind = is_integer(scheme.coding) ? "int" : "FP";
  if (scheme.group_size == 0) return fmt::format("{}{}", kind, bits);
  if (scheme.block_rows == 1) {
    return fmt::format("{}{} in groups of {}", kind, bits, scheme.group_size);
  }
  return fmt::format("{}{} in blocks of {} x {}", kind, bits, scheme.block_rows, scheme.group_size);
}

}  // namespace

std::string Scheme::description() const {
  std::string text = weights_of(*this);
  if (has_zero_points) text += " with zero points";
  if (has_act_order) text += " in act-order";
  if (input == InputScheme::kNone) return text;
  return text + (input == InputScheme::kFp8Static ? " (static)" : " (dynamic)");
}

std::size_t Scheme::bytes(std::int64_t rows, std::int64_t columns) const {
  const QuantizedWeight weight = empty_weight(columns);
  const bool has_wide_scales = coding == Coding::kE4M3 && !is_mx();
  const int group_bytes = (has_wide_scales ? 4 : 2) + (has_zero_points ? 1 : 0);
  return rows * (weight.row_bytes(columns) + weight.groups(columns) * group_bytes);
}

QuantizedWeight Scheme::empty_weight(std::int64_t columns) const {
  return {.coding = coding,
          .group_size = group_size == 0 ? columns : std::min(group_size, columns),
          .input_scheme = input};
}

std::string described(const std::optional<Scheme>& scheme) {
  return scheme ? scheme->description() : "not quantized";
}

Scheme dynamic_fp8(std::int64_t block_rows, std::int64_t group_size) {
  InputScheme input = InputScheme::kFp8PerToken;
  if (group_size == kFp8Block) input = InputScheme::kFp8Per128;
  if (group_size == kMxGroup) input = InputScheme::kFp8Per32;
  return {
      .coding = Coding::kE4M3, .block_rows = block_rows, .group_size = group_size, .input = input};
}

}  // namespace sailfin
