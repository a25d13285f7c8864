#pragma once

#include "core/matrix.h"
#include "ops/weights.h"

namespace sailfin {

/// output = activation(input * weight^T + bias), accumulated in float32.
struct LinearArgs {
  Matrix input;
  const Weight* weight = nullptr;
  /// May be float32 whatever the input's type, if the weight has no activation and no bias.
  Matrix output;
  /// Whether the input is all that add_norm wrote with this weight as its `reader`.
  bool is_prepared = false;
  /// As in AddNormArgs. The product with that weight then names this one as its `writer`.
  const Weight* reader = nullptr;
  const Weight* writer = nullptr;
};

}  // namespace sailfin
