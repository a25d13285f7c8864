#pragma once

#include "ops/column_slice.h"
#include "ops/weights.h"

namespace sailfin {

/// Replaces each gate with what the gating makes of it and its value, for values that come from
/// elsewhere than the gates' own GEMM.
struct GateValuesArgs {
  Matrix gates;
  /// It starts at a multiple of 8 columns, if the back end asks that of a weight's input.
  ColumnSlice values;
  Gating gating;
};

}  // namespace sailfin
