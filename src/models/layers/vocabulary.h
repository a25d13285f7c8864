#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/builder.h"
#include "models/micro_batch.h"

namespace sailfin {

inline constexpr const char* kHeadModule = "lm_head";

/// As transformers rounds the factor of scaled embeddings.
float rounded_to(DType type, float scale);

/// The embeddings and the head. The ranks of a TP group divide both by token.
class Vocabulary {
 public:
  explicit Vocabulary(Builder& builder);

  /// Zeros for the tokens of other ranks.
  void embed(const MicroBatch& batch, const Matrix& output) const;

  /// For a checkpoint that says that the two are one weight, and holds two.
  void warn_if_untied() const;

  const Weight* embeddings() const { return embed_tokens_; }
  /// As TopTokensArgs::token_offsets.
  const std::int32_t* token_offsets() const { return token_offsets_; }
  const Weight* head() const { return lm_head_; }
  /// Of each TP rank.
  const std::vector<std::int64_t>& widths() const { return widths_; }

 private:
  std::int32_t first_token_ = 0;
  float scale_;
  std::vector<std::int64_t> widths_;
  std::string embeddings_module_;
  const std::int32_t* token_offsets_ = nullptr;
  bool is_untied_ = false;
  const Weight* embed_tokens_ = nullptr;
  const Weight* lm_head_ = nullptr;
};

}  // namespace sailfin
