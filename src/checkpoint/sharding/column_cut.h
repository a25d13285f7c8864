#pragma once

#include <cstdint>
#include <span>

#include "core/range.h"
#include "ops/weights.h"

namespace sailfin {

/// The columns that a rank keeps of a quantized weight.
struct ColumnCut {
  Range share;
  /// Under act-order, all columns in the order of their groups.
  std::span<const std::int32_t> order;
  /// Whether `share` is a run of `order`, as WeightRequest::has_sorted_input.
  bool has_sorted_input = false;
};

/// Cuts a weight whose codes, if it has any, are in the order of its `columns` inputs. Every value
/// stays exact: the scales of a group that is cut are repeated for smaller groups, and pieces that
/// fill none are padded.
QuantizedWeight keep_columns(QuantizedWeight weight, std::int64_t rows, std::int64_t columns,
                             const ColumnCut& cut);

/// target[row][k] = source[row][picks[k]], where `source` has `columns` codes in a row. The two may
/// be the same memory if they have the same width.
void pick_codes(const CodeRows& source, Coding coding, std::int64_t rows, std::int64_t columns,
                std::span<const std::int32_t> picks, std::uint8_t* target);

}  // namespace sailfin
