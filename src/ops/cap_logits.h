#pragma once

#include "core/matrix.h"

namespace sailfin {

/// logit = cap * tanh(logit / cap)
struct CapLogitsArgs {
  /// float32
  Matrix logits;
  float cap = 0;
};

}  // namespace sailfin
