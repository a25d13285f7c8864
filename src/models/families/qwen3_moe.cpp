#include <algorithm>

#include "models/families/families.h"
#include "models/families/llama_like.h"
#include "models/families/settings.h"
#include "models/layers/moe.h"

namespace sailfin {

std::vector<SublayerSpec> read_qwen_feed_forwards(const Config& config, const ModelSpec& model,
                                                  const SublayerSpec& mlp,
                                                  const SublayerSpec& moe) {
  const std::int32_t step = config.count("decoder_sparse_step").value_or(1);
  const auto dense = config.integers("mlp_only_layers").value_or(std::vector<std::int64_t>());
  std::vector<SublayerSpec> sublayers;
  for (std::int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    const bool has_experts = (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
    sublayers.push_back(has_experts ? moe : mlp);
  }
  return sublayers;
}

ModelSpec describe_qwen3_moe(const Config& config) {
  return describe_qwen3_experts(config, {.max_position_embeddings = 32'768, .kv_heads = 4},
                                {.experts = {128}, .top_k = 8});
}

ModelSpec describe_qwen3_experts(const Config& config, const FamilyDefaults& defaults,
                                 const Routing& routing) {
  auto [model, attention, mlp] = read_llama_like(config, defaults);
  // vLLM would add such an expert.
  if (config.integer("shared_expert_intermediate_size").value_or(0) != 0) {
    config.refuse("shared_expert_intermediate_size", "Qwen3-MoE has no shared expert");
  }
  attention.has_qkv_bias = config.flag("attention_bias").value_or(false);
  attention.has_output_bias = attention.has_qkv_bias;
  attention.has_qk_norm = true;
  MoeSpec moe = {.routing = read_routing(config, routing),
                 .intermediate_size = read_expert_width(config, "moe_intermediate_size"),
                 .norm = model.norm};
  moe.routing.renormalizes = config.flag("norm_topk_prob").value_or(routing.renormalizes);

  // Unlike Qwen3's, the window is for all layers, whatever max_window_layers says.
  const bool slides = config.flag("use_sliding_window").value_or(false);
  attention.window = slides ? read_window(config) : 0;
  const std::vector<SublayerSpec> feed_forwards = read_qwen_feed_forwards(config, model, mlp, moe);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    model.layers[layer] = {attention, feed_forwards[layer]};
  }
  return model;
}

}  // namespace sailfin
