#include "models/layers/vocabulary.h"

#include <cmath>

#include "checkpoint/sharding/sharding.h"
#include "core/log.h"
#include "models/layers/moe.h"

namespace sailfin {
namespace {

constexpr const char* kEmbeddings = "model.embed_tokens";
constexpr const char* kHead = "lm_head";

/// Under random weights, attention soon gives all tokens of a sequence one state, and so the same
/// experts. Embeddings that outweigh what the layers add keep the tokens apart.
float dummy_embedding_gain(const ModelSpec& model) {
  const auto* moe = model.find<MoeSpec>();
  if (moe == nullptr || model.has_tied_embeddings) return 1;
  const float experts_gain = moe->routing.scale + (moe->shared_size > 0 ? 1 : 0);
  return experts_gain * std::sqrt(static_cast<float>(model.layers.size()) * model.hidden_size);
}

}  // namespace

// As in transformers, a tied pair may be saved under either name or both, and two different weights
// stay apart whatever the config says.
Vocabulary::Vocabulary(Builder& builder) {
  const ModelSpec& model = builder.model();
  const Partition& partition = builder.partition();
  const Range share = partition.share(model.vocab_size);
  first_token_ = static_cast<std::int32_t>(share.first);
  for (int tp_rank = 0; tp_rank < partition.tp_size; ++tp_rank) {
    widths_.push_back(share_of(model.vocab_size, partition.tp_size, tp_rank).count);
  }
  const auto table = [&](const char* module, WeightRole role) {
    return builder.weight(
        {.name = module,
         .modules = {{module, model.vocab_size, share}},
         .role = role,
         .columns = model.hidden_size,
         .dummy_gain = role == WeightRole::kEmbedding ? dummy_embedding_gain(model) : 1});
  };
  is_untied_ = model.has_tied_embeddings && builder.differ(kEmbeddings, kHead);
  if (!model.has_tied_embeddings || is_untied_) {
    embed_tokens_ = table(kEmbeddings, WeightRole::kEmbedding);
    lm_head_ = table(kHead, WeightRole::kHead);
    return;
  }
  const bool has_head_only = builder.holds(kHead) && !builder.holds(kEmbeddings);
  embed_tokens_ = lm_head_ = table(has_head_only ? kHead : kEmbeddings, WeightRole::kEmbedding);
  builder.skip(kHead);
}

void Vocabulary::warn_if_untied() const {
  if (!is_untied_) return;
  log_warning("tie_word_embeddings is set, but {} and {} differ; using both", kEmbeddings, kHead);
}

void Vocabulary::embed(const MicroBatch& batch, const Matrix& output) const {
  batch.ops.embed(batch.context, {.tokens = batch.part.step().tokens,
                                  .table = embed_tokens_,
                                  .first_token = first_token_,
                                  .output = output});
}

}  // namespace sailfin
