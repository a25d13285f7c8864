#pragma once

#include "ops/values.h"
#include "ops/weights.h"

namespace sailfin {

/// output = activation(input * weight^T + bias), accumulated in float32.
struct LinearArgs {
  /// Plain, or in the weight's input_format().
  Activation input;
  const Weight* weight = nullptr;
  /// In a format that the weight can_write(). It may be float32 whatever the input's type, if the
  /// weight has no activation and no bias.
  Activation output;
};

}  // namespace sailfin
