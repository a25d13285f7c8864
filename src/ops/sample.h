#pragma once

#include <cstdint>

#include "core/matrix.h"
#include "ops/sampling.h"

namespace sailfin {

/// Rebuilds one slot's row of SampleArgs::token_counts.
struct CountTokensArgs {
  std::uint32_t* counts = nullptr;
  std::int64_t vocab_size = 0;
  /// The prompt, then what was generated.
  const std::int32_t* tokens = nullptr;
  std::int32_t prompt_length = 0;
  std::int32_t length = 0;
};

/// Draws a token for each row, and changes no state.
struct SampleArgs {
  /// float32, and left as it is.
  Matrix logits;
  const SampleRow* rows = nullptr;
  const LogitBias* biases = nullptr;
  // As in Step.
  const std::int32_t* tokens = nullptr;
  const std::int32_t* positions = nullptr;
  /// [slots][vocabulary]. Only rows with penalties read it.
  const std::uint32_t* token_counts = nullptr;
  /// One for each row: the token of its result.
  std::int32_t* drawn = nullptr;
  /// One for each row, in memory from Device::allocate_host.
  SampleResult* results = nullptr;
  /// Rows of ceil(vocabulary / 32) words. Bit t % 32 of word t / 32 allows token t.
  const std::uint32_t* masks = nullptr;
  /// In memory from Device::allocate_host. Each row's likeliest tokens, of equals those with the
  /// lowest ids, in no order. No row may ask for more than the vocabulary has.
  ScoredToken* alternatives = nullptr;
  LogprobsMode logprobs_mode;
};

}  // namespace sailfin
