#pragma once

#include <cstdint>

#include "core/matrix.h"

namespace sailfin {

/// output[i] = input[rows[i]]
struct GatherRowsArgs {
  Matrix input;
  /// Null means the first ones.
  const std::int32_t* rows = nullptr;
  Matrix output;
};

}  // namespace sailfin
