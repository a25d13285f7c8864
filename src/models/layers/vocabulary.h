#pragma once

#include <cstdint>
#include <vector>

#include "models/loader.h"
#include "models/micro_batch.h"

namespace sailfin {

/// The embeddings and the head. The ranks of a TP group divide both by token.
class Vocabulary {
 public:
  Vocabulary(Loader& loader, const ModelSpec& config, const Shard& shard);

  /// Those that the constructor loads.
  static std::vector<WeightRequest> weights(const TensorSource& tensors, const ModelSpec& config,
                                            const Shard& shard);

  /// Zeros for the tokens of other ranks.
  void embed(const MicroBatch& batch, const Matrix& output) const;

  const Weight* head() const { return lm_head_; }
  /// Of each TP rank.
  const std::vector<std::int64_t>& widths() const { return widths_; }

 private:
  std::int32_t first_token_;
  std::vector<std::int64_t> widths_;
  const Weight* embed_tokens_ = nullptr;
  const Weight* lm_head_ = nullptr;
};

}  // namespace sailfin
