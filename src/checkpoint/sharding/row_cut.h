#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "checkpoint/tensors/tensor_source.h"
#include "core/range.h"
#include "ops/weights.h"

namespace sailfin {

/// The rows that a rank keeps of one matrix: a run of them, or a run of `order` if there is one.
struct KeptRows {
  Range run;
  std::span<const std::int32_t> order;

  std::int64_t size() const { return run.count; }
  /// The row of the matrix.
  std::int64_t operator[](std::int64_t index) const {
    return order.empty() ? run.first + index : order[run.first + index];
  }
  /// They all lie within it.
  Range extent() const {
    if (order.empty()) return run;
    const auto [least, most] = std::ranges::minmax(order);
    return {least, most + 1 - least};
  }
};

/// `order` is as TensorSource::row_order() gives it. Both must outlive the result.
inline KeptRows kept_rows_of(const Module& module, std::span<const std::int32_t> order) {
  return {module.kept(), module.picked.empty() ? order : module.picked};
}

/// Part of an unquantized matrix that is `width` wide. It points into `whole` where it can, and
/// else owns a copy.
WeightPart keep_of_plain(const WeightPart& whole, std::int64_t width, const KeptRows& rows,
                         const Range& columns);

/// Cuts each part of a quantized weight that has codes, and its bias.
void keep_rows(WeightSource& source, std::span<const KeptRows> parts);

}  // namespace sailfin
