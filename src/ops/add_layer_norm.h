#pragma once

#include "core/matrix.h"

namespace sailfin {

/// y = (x - mean(x)) * rsqrt(variance(x) + epsilon) * scale + bias, computed in float32.
struct LayerNorm {
  /// Both are on the device. The bias may be null.
  const float* scale = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

/// residual += partial, then output = norm(residual).
struct AddLayerNormArgs {
  /// Without data, nothing is added.
  Matrix partial;
  Matrix residual;
  /// Without a scale, the op only adds, and needs no output.
  LayerNorm norm;
  /// In a post-norm model such as BERT, it is the residual itself.
  Matrix output;
};

}  // namespace sailfin
