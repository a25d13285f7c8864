#include "models/layers/vocabulary.h"

#include <cmath>

#include "checkpoint/sharding/sharding.h"
#include "core/error.h"
#include "core/log.h"
#include "models/layers/moe.h"

namespace sailfin {
namespace {

/// Under random weights, attention soon gives all tokens of a sequence one state, and so the same
/// experts. Embeddings that outweigh what the layers add keep the tokens apart.
float dummy_embedding_gain(const ModelSpec& model) {
  const auto* moe = model.find<MoeSpec>();
  if (moe == nullptr || model.has_tied_embeddings) return 1;
  const float experts_gain = moe->routing.scale + (moe->shared_size > 0 ? 1 : 0);
  return experts_gain * std::sqrt(static_cast<float>(model.layers.size()) * model.hidden_size);
}

const std::int32_t* load_token_offsets(Builder& builder, std::int32_t head_size) {
  const std::int32_t vocab_size = builder.model().vocab_size;
  std::vector<std::int32_t> offsets;
  for (const std::int64_t offset : builder.integers("d2t", head_size)) {
    const std::int64_t row = std::ssize(offsets);
    if (offset < -row || offset >= vocab_size - row) {
      fail(
          "tensor d2t moves row {} of the head by {}, which is outside the {} tokens; check that "
          "the drafter belongs to this model",
          row, offset, vocab_size);
    }
    offsets.push_back(static_cast<std::int32_t>(offset));
  }
  return builder.upload(offsets);
}

}  // namespace

float rounded_to(DType type, float scale) {
  std::uint32_t narrow = 0;
  convert(&scale, DType::kFloat32, &narrow, type, 1);
  convert(&narrow, type, &scale, DType::kFloat32, 1);
  return scale;
}

// As in transformers, a tied pair may be saved under either name or both, and two different weights
// stay apart whatever the config says.
Vocabulary::Vocabulary(Builder& builder)
    : scale_(rounded_to(builder.options().type, builder.model().embedding_scale)),
      embeddings_module_(builder.model().embeddings_module()) {
  const ModelSpec& model = builder.model();
  const Partition& partition = builder.partition();
  const std::int32_t head_size = model.head_size.value_or(model.vocab_size);
  first_token_ = static_cast<std::int32_t>(partition.share(model.vocab_size).first);
  for (int tp_rank = 0; tp_rank < partition.tp_size; ++tp_rank) {
    widths_.push_back(share_of(head_size, partition.tp_size, tp_rank).count);
  }
  if (head_size < model.vocab_size) token_offsets_ = load_token_offsets(builder, head_size);
  const auto table = [&](const std::string& module, WeightRole role) {
    const std::int32_t rows = role == WeightRole::kHead ? head_size : model.vocab_size;
    return builder.weight(
        {.name = module,
         .modules = {{module, rows, partition.share(rows)}},
         .role = role,
         .columns = model.hidden_size,
         .dummy_gain = role == WeightRole::kEmbedding ? dummy_embedding_gain(model) : 1});
  };
  is_untied_ = model.has_tied_embeddings && builder.differ(embeddings_module_, kHeadModule);
  if (!model.has_tied_embeddings || is_untied_) {
    embed_tokens_ = model.borrows_embeddings ? builder.options().embeddings
                                             : table(embeddings_module_, WeightRole::kEmbedding);
    lm_head_ = model.borrows_head
                   ? builder.options().head
                   : table(model.head_module.value_or(kHeadModule), WeightRole::kHead);
    return;
  }
  const bool has_head_only = builder.holds(kHeadModule) && !builder.holds(embeddings_module_);
  embed_tokens_ = lm_head_ =
      table(has_head_only ? kHeadModule : embeddings_module_, WeightRole::kEmbedding);
  builder.skip(kHeadModule);
}

void Vocabulary::warn_if_untied() const {
  if (!is_untied_) return;
  log_warning("tie_word_embeddings is set, but {} and {} differ; using both", embeddings_module_,
              kHeadModule);
}

void Vocabulary::embed(const MicroBatch& batch, const Matrix& output) const {
  batch.ops.embed(batch.context, {.tokens = batch.part.step().tokens,
                                  .table = embed_tokens_,
                                  .first_token = first_token_,
                                  .output = output,
                                  .scale = scale_});
}

}  // namespace sailfin
