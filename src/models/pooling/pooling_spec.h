#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "models/model_spec.h"
#include "ops/linear_gelu.h"
#include "ops/packed.h"

namespace sailfin {

/// BERT, RoBERTa and XLM-RoBERTa, which differ only in names and in how they count positions.
struct BertSpec {
  std::int32_t heads = 0;
  std::int32_t intermediate_size = 0;
  /// The rows of their tables.
  std::int32_t positions = 0;
  std::int32_t token_types = 0;
  Gelu gelu = Gelu::kErf;
  /// Set for RoBERTa. This token has its id as its position, and the others count on from there.
  std::optional<std::int32_t> padding_token;
};

/// A model that makes one vector or one score of a text.
struct PoolingSpec {
  /// A decoder's layers are attention and an MLP. An encoder's are only counted.
  ModelSpec model;
  std::optional<BertSpec> bert;
  /// Whether the checkpoint has a head that gives one score.
  bool has_classifier = false;
  /// Takes the place of that head: the logit of the first token, less that of any second.
  std::vector<std::int32_t> scored_tokens;
  Pooling pooling = Pooling::kFirst;

  bool scores() const { return has_classifier || !scored_tokens.empty(); }
};

/// Whether config.json names a model that cannot generate, and that may be one of these.
bool names_pooling_model(const Config& config);

/// Pools as the family does by default. Throws Error for a model that cannot be served.
PoolingSpec describe_pooling_model(const Config& config);

}  // namespace sailfin
