#include "models/families/families.h"

namespace sailfin {

ModelSpec describe_mixtral(const Config& config) {
  ModelSpec model = read_shared_settings(
      config,
      {.max_position_embeddings = 131'072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_base = 1e6});
  model.moe = {
      .routing = read_routing(config, {.experts = {8}, .top_k = 2, .renormalizes = true}),
      .intermediate_size = read_expert_width(config, "intermediate_size"),
      .names = {.block = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"},
  };
  const std::int32_t window = config.count("sliding_window").value_or(0);
  for (LayerConfig& layer : model.layers) layer = {.window = window, .has_experts = true};
  return model;
}

}  // namespace sailfin
