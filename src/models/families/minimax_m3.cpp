#include "models/families/families.h"
#include "models/families/minimax_m3_config.h"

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

void set_experts(const Config& config, ModelSpec& model) {
  model.moe = {
      .routing = read_routing(
          config,
          {.experts = {128}, .top_k = 4, .scoring = Scoring::kSigmoid, .renormalizes = true}),
      .intermediate_size = read_expert_width(config, "intermediate_size"),
      .names = {.block = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"},
      .has_selection_bias = true,
      .shared_size = read_mlp_width(config, "shared_intermediate_size", 3072),
  };
  model.moe.routing.scale = config.positive_number("routed_scaling_factor").value_or(2);
  model.intermediate_size = read_mlp_width(config, "dense_intermediate_size", 12'288);

  const auto key = config.spelling("mlp_layer_types", "moe_layer_freq");
  std::vector<bool> has_experts(model.layers.size(), true);
  if (config.has(key)) {
    has_experts = key == "mlp_layer_types"
                      ? read_layer_kinds(config, key, {"dense", "sparse"}, model)
                      : read_layer_switches(config, key, model);
  }
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    model.layers[layer].has_experts = has_experts[layer];
  }
}

}  // namespace

ModelSpec describe_minimax_m3(const Config& config) {
  refuse_variants(config);
  ModelSpec model = read_shared_settings(config, {.max_position_embeddings = 524'288,
                                                  .kv_heads = 4,
                                                  .head_dim = 128,
                                                  .rope_base = 5e6,
                                                  .may_rotate_partly = true,
                                                  .activation = "swigluoai"});
  model.has_qk_norm = true;
  model.norm_offset = 1;
  // transformers writes "silu" for hidden_act, and still computes this.
  model.gating = {
      .alpha = static_cast<float>(config.positive_number("swiglu_alpha").value_or(1.702)),
      .limit = static_cast<float>(config.positive_number("swiglu_limit").value_or(7)),
      .up_offset = 1};
  model.unused_modules = {"vision_tower", "multi_modal_projector", "patch_merge_mlp",
                          "model.vision_tower", "model.multi_modal_projector"};
  set_experts(config, model);
  set_sparse_attention(config, model);
  return model;
}

}  // namespace sailfin
