#pragma once

#include "core/matrix.h"
#include "ops/weights.h"

namespace sailfin {

/// Ends a sublayer: residual += partial, then output = norm(residual).
struct AddNormArgs {
  /// Without data, the residual stays as it is.
  Matrix partial;
  Matrix residual;
  RmsNorm norm;
  Matrix output;
  /// If it is set, the output is for one product with this weight alone, which says `is_prepared`.
  /// The back end may then leave it in the form that the weight takes.
  const Weight* reader = nullptr;
  /// See MoeArgs::is_for_norm.
  bool follows_moe = false;
};

}  // namespace sailfin
