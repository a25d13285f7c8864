#include <algorithm>

#include "models/families/families.h"

namespace sailfin {

ModelSpec describe_qwen3_moe(const Config& config) {
  ModelSpec model =
      read_shared_settings(config, {.max_position_embeddings = 32'768, .kv_heads = 4});
  // vLLM would add such an expert.
  if (config.integer("shared_expert_intermediate_size").value_or(0) != 0) {
    config.refuse("shared_expert_intermediate_size", "Qwen3-MoE has no shared expert");
  }
  model.has_qkv_bias = config.flag("attention_bias").value_or(false);
  model.has_output_bias = model.has_qkv_bias;
  model.has_qk_norm = true;
  model.moe = {.routing = read_routing(config, {.experts = {128}, .top_k = 8}),
               .intermediate_size = read_expert_width(config, "moe_intermediate_size")};
  model.moe.routing.renormalizes = config.flag("norm_topk_prob").value_or(false);

  // Unlike Qwen3's, the window is for all layers, whatever max_window_layers says.
  const bool slides = config.flag("use_sliding_window").value_or(false);
  const std::int32_t window = slides ? read_window(config) : 0;
  const std::int32_t step = config.count("decoder_sparse_step").value_or(1);
  const auto dense = config.integers("mlp_only_layers").value_or(std::vector<std::int64_t>());
  for (std::int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    model.layers[layer] = {
        .window = window,
        .has_experts = (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0};
  }
  return model;
}

}  // namespace sailfin
