#pragma once

#include "core/matrix.h"
#include "ops/values.h"
#include "ops/weights.h"

namespace sailfin {

/// Ends a sublayer: residual += partial, then output = norm(residual).
struct AddNormArgs {
  /// Without data, the residual stays as it is.
  Partial partial;
  Matrix residual;
  RmsNorm norm;
  /// Plain, or in the input_format() of any weight of the back end.
  Activation output;
};

}  // namespace sailfin
