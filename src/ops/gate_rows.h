#pragma once

#include "core/matrix.h"

namespace sailfin {

/// values[row] *= sigmoid(input[row] . weight), as for a shared expert that has a gate.
struct GateRowsArgs {
  Matrix input;
  /// One for each column of the input.
  const float* weight = nullptr;
  Matrix values;
};

}  // namespace sailfin
