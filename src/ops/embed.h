#pragma once

#include <cstdint>

#include "core/matrix.h"
#include "ops/weights.h"

namespace sailfin {

/// Starts a forward pass: it runs only once all earlier work of its stream has ended.
struct EmbedArgs {
  /// As Step::tokens.
  const std::int32_t* tokens = nullptr;
  /// May be the weight of a linear layer too.
  const Weight* table = nullptr;
  /// The token of the table's first row. Tokens that it lacks give zeros.
  std::int32_t first_token = 0;
  Matrix output;
  /// Multiplies the rows.
  float scale = 1;
};

}  // namespace sailfin
