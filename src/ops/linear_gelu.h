#pragma once

#include <cstdint>

#include "core/matrix.h"
#include "ops/weights.h"

namespace sailfin {

enum class Gelu : std::uint8_t {
  /// x * (1 + erf(x / sqrt(2))) / 2
  kErf,
  /// Its approximation by tanh.
  kTanh,
};

/// output = gelu(input * weight^T + bias). The sum may be rounded to the output's type first.
struct LinearGeluArgs {
  Matrix input;
  /// It has no activation of its own.
  const Weight* weight = nullptr;
  Gelu gelu = Gelu::kErf;
  Matrix output;
};

}  // namespace sailfin
