#pragma once

#include <cstdint>

#include "core/matrix.h"
#include "ops/sampling.h"

namespace sailfin {

/// Rebuilds one slot's row of SamplerState::token_counts.
struct CountTokensArgs {
  std::uint32_t* counts = nullptr;
  std::int64_t vocab_size = 0;
  /// The prompt, then what was generated.
  const std::int32_t* tokens = nullptr;
  std::int32_t prompt_length = 0;
  std::int32_t length = 0;
};

struct SampleArgs {
  /// float32, and left as it is.
  Matrix logits;
  const SampleRow* rows = nullptr;
  const LogitBias* biases = nullptr;
  SamplerState state;
  /// One for each row, in memory from Device::allocate_host.
  SampleResult* results = nullptr;
  /// Rows of ceil(vocabulary / 32) words. Bit t % 32 of word t / 32 allows token t.
  const std::uint32_t* masks = nullptr;
};

}  // namespace sailfin
