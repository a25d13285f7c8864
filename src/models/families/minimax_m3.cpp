#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "models/families/families.h"
#include "models/families/minimax_m3_attention.h"
#include "models/families/minimax_m3_config.h"
#include "models/families/settings.h"
#include "models/layers/moe.h"

namespace sailfin {
namespace {

/// The released config spells out these choices, and no other has an implementation to match.
void refuse_variants(const Config& config) {
  for (const char* key : {"use_gemma_norm", "use_qk_norm", "use_routing_bias"}) {
    if (config.flag(key) == false) config.refuse(key, "only true is supported");
  }
  if (config.flag("attention_output_gate") == true) {
    config.refuse("attention_output_gate", "only false is supported");
  }
  config.expect_text("qk_norm_type", "per_head");
  config.expect_text("scoring_func", "sigmoid");
  if (config.integer("n_shared_experts").value_or(1) != 1) {
    config.refuse("n_shared_experts", "only 1 is supported");
  }
}

/// The MLP or the experts of each layer.
std::vector<SublayerSpec> read_feed_forwards(const Config& config, const ModelSpec& model) {
  // transformers writes "silu" for hidden_act, and still computes this.
  const Gating gating = {
      .alpha = static_cast<float>(config.positive_number("swiglu_alpha").value_or(1.702)),
      .limit = static_cast<float>(config.positive_number("swiglu_limit").value_or(7)),
      .up_offset = 1};
  MoeSpec moe = {
      .routing = read_routing(
          config,
          {.experts = {128}, .top_k = 4, .scoring = Scoring::kSigmoid, .renormalizes = true}),
      .intermediate_size = read_expert_width(config, "intermediate_size"),
      .names = {.block = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"},
      .gating = gating,
      .norm = model.norm,
      .has_selection_bias = true,
      .shared_size = read_mlp_width(config, "shared_intermediate_size", 3072),
  };
  moe.routing.scale = config.positive_number("routed_scaling_factor").value_or(2);
  const MlpSpec mlp = {
      .intermediate_size = read_mlp_width(config, "dense_intermediate_size", 12'288),
      .gating = gating,
      .norm = model.norm,
      // transformers may save it under the name of the other layers' experts.
      .alias = moe.names.block};

  std::vector<SublayerSpec> sublayers(model.layers.size(), moe);
  const auto key = config.spelling("mlp_layer_types", "moe_layer_freq");
  if (!config.has(key)) return sublayers;
  const std::vector<bool> has_experts =
      key == "mlp_layer_types" ? read_layer_kinds(config, key, {"dense"}, {"sparse"}, model)
                               : read_layer_switches(config, key, model);
  for (std::size_t layer = 0; layer < sublayers.size(); ++layer) {
    if (!has_experts[layer]) sublayers[layer] = mlp;
  }
  return sublayers;
}

void note_sparsity(const Sparsity& sparsity, ModelSpec& model) {
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    if (!sparsity.may_drop_indexers || sparsity.keys[layer] == KeyChoice::kSelected) continue;
    std::ranges::move(indexer_modules(model.layer_module(layer)),
                      std::back_inserter(model.unused_modules));
  }
  if (sparsity.shape.blocks == 0) return;
  model.notes.push_back(fmt::format(
      "Layers that attend to {} blocks of {} tokens: {} select them, and {} reuse a selection",
      sparsity.shape.blocks, sparsity.shape.block_size,
      std::ranges::count(sparsity.keys, KeyChoice::kSelected),
      std::ranges::count(sparsity.keys, KeyChoice::kReused)));
}

}  // namespace

ModelSpec describe_minimax_m3(const Config& config) {
  refuse_variants(config);
  LlamaLike parts = read_llama_like(config, {.max_position_embeddings = 524'288,
                                             .kv_heads = 4,
                                             .head_dim = 128,
                                             .norm_offset = 1,
                                             .rope = {.base = 5e6, .rotary_share = 1},
                                             .activation = "swigluoai"});
  parts.attention.has_qk_norm = true;
  ModelSpec model = parts.model;
  model.unused_modules = {"vision_tower", "multi_modal_projector", "patch_merge_mlp",
                          "model.vision_tower", "model.multi_modal_projector"};
  const std::vector<SublayerSpec> feed_forwards = read_feed_forwards(config, model);
  const Sparsity sparsity = read_sparsity(config, parts);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    const KeyChoice keys = sparsity.keys[layer];
    const SparseAttentionSpec sparse = {parts.attention, sparsity.shape,
                                        /*has_indexer=*/keys == KeyChoice::kSelected};
    model.layers[layer] = {keys == KeyChoice::kAll ? SublayerSpec(parts.attention) : sparse,
                           feed_forwards[layer]};
  }
  note_sparsity(sparsity, model);
  return model;
}

}  // namespace sailfin
