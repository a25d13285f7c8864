#pragma once

#include <cstdint>

#include "models/activations.h"
#include "ops/ops.h"

namespace sailfin {

/// What all layers of one forward pass have in common.
struct Pass {
  Ops& ops;
  const Context& context;
  const Step& step;
  Activations activations;
  /// As Step::cache_slots for the rows of `activations`, or null if none of them is padding.
  const std::int32_t* cache_slots = nullptr;
  const float* rotations = nullptr;
};

}  // namespace sailfin
