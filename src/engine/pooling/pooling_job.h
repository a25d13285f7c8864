#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sailfin/pooling.h"

namespace sailfin {

/// What the model reads in one piece: a text, or a query with a document.
struct PoolingText {
  /// At least one.
  std::vector<TokenId> tokens;
  /// As in TypedTokens.
  std::vector<int> types;
  /// As in PoolRowsArgs.
  std::int32_t skipped = 0;
};

/// A request that has been checked and tokenized.
struct PoolingJob {
  std::vector<PoolingText> texts;
  /// So many of the texts, at the start, are queries whose embeddings the others are compared with.
  std::size_t queries = 0;
  /// The values that are kept of each text.
  std::size_t width = 0;
  bool normalizes = false;
  bool takes_sigmoid = false;
  std::int64_t priority = 0;
};

/// Takes the model's `values` for all the job's texts, and their tokens.
PoolingResult finish_job(PoolingJob& job, std::vector<float> values);

}  // namespace sailfin
