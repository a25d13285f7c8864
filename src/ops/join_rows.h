#pragma once

#include <cstdint>

#include "ops/column_slice.h"
#include "ops/weights.h"

namespace sailfin {

inline constexpr int kMostJoinedParts = 16;

/// Sets matrices side by side. Each starts and ends at a multiple of 8 columns, if the back end
/// asks that of a weight's input.
struct JoinRowsArgs {
  struct Part {
    ColumnSlice input;
    /// Without a scale, no norm.
    RmsNorm norm;
  };

  void add(const ColumnSlice& input, const RmsNorm& norm = {}) { parts[count++] = {input, norm}; }

  /// At least as wide as all parts. A part with a norm may be its own place in it.
  Matrix output;
  Part parts[kMostJoinedParts];
  std::int32_t count = 0;
};

}  // namespace sailfin
