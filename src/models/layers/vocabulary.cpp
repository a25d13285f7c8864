#include "models/layers/vocabulary.h"

#include <cmath>

#include "checkpoint/sharding/sharding.h"
#include "core/log.h"

namespace sailfin {
namespace {

constexpr const char* kEmbeddings = "model.embed_tokens";
constexpr const char* kHead = "lm_head";

/// Under random weights, attention soon gives all tokens of a sequence one state, and so the same
/// experts. Embeddings that outweigh what the layers add keep the tokens apart.
float dummy_embedding_gain(const ModelSpec& config) {
  if (!config.has_experts() || config.has_tied_embeddings) return 1;
  const float experts_gain = config.moe.routing.scale + (config.moe.shared_size > 0 ? 1 : 0);
  return experts_gain * std::sqrt(static_cast<float>(config.layers.size()) * config.hidden_size);
}

}  // namespace

Vocabulary::Vocabulary(Loader& loader, const ModelSpec& config, const Shard& shard)
    : first_token_(static_cast<std::int32_t>(shard.vocabulary.first)) {
  for (int tp_rank = 0; tp_rank < shard.partition.tp_size; ++tp_rank) {
    widths_.push_back(share_of(config.vocab_size, shard.partition.tp_size, tp_rank).count);
  }
  const std::vector<WeightRequest> requests = weights(loader.tensors(), config, shard);
  embed_tokens_ = lm_head_ = loader.weight(requests.front());
  if (requests.size() == 1) {
    loader.skip(kHead);
    return;
  }
  if (config.has_tied_embeddings) {
    log_warning("tie_word_embeddings is set, but {} and {} differ; using both", kEmbeddings, kHead);
  }
  lm_head_ = loader.weight(requests.back());
}

/// The embeddings, and then the head if it is another weight. As in transformers, a tied pair may
/// be saved under either name or both, and two different weights stay apart whatever the config
/// says.
std::vector<WeightRequest> Vocabulary::weights(const TensorSource& tensors, const ModelSpec& config,
                                               const Shard& shard) {
  const auto table = [&](const char* module, WeightRole role) {
    return WeightRequest{
        .name = module,
        .modules = {{module, config.vocab_size, shard.vocabulary}},
        .role = role,
        .columns = config.hidden_size,
        .dummy_gain = role == WeightRole::kEmbedding ? dummy_embedding_gain(config) : 1};
  };
  if (!config.has_tied_embeddings || tensors.differ(kEmbeddings, kHead)) {
    return {table(kEmbeddings, WeightRole::kEmbedding), table(kHead, WeightRole::kHead)};
  }
  const bool has_head_only = tensors.holds(kHead) && !tensors.holds(kEmbeddings);
  return {table(has_head_only ? kHead : kEmbeddings, WeightRole::kEmbedding)};
}

void Vocabulary::embed(const MicroBatch& batch, const Matrix& output) const {
  batch.ops.embed(batch.context, {.tokens = batch.part.step().tokens,
                                  .last_tokens = batch.args.last_tokens,
                                  .table = embed_tokens_,
                                  .first_token = first_token_,
                                  .output = output});
}

}  // namespace sailfin
