#pragma once

#include "ops/add_norm.h"

namespace sailfin {

/// AddNormArgs for a sublayer that has a norm after it too:
///
///   term = partial, or with a side branch: branch_norm(partial) + side_norm(side)
///   residual = (residual + term_norm(term)) * residual_scale
///   output = norm(residual), and the same for each extra
struct SandwichNormArgs {
  static constexpr int kMostExtras = 2;

  /// One more norm of the residual, unless it has no scale.
  struct Extra {
    RmsNorm norm;
    Matrix output;
  };

  /// It must have a partial. If its norm has no scale, its output is left.
  AddNormArgs main;
  RmsNorm term_norm;
  /// One number, or null.
  const float* residual_scale = nullptr;
  /// Without data there is no side branch.
  Matrix side;
  RmsNorm branch_norm;
  RmsNorm side_norm;
  Extra extras[kMostExtras];
};

}  // namespace sailfin
