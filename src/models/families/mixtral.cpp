#include <algorithm>

#include "models/families/families.h"
#include "models/families/llama_like.h"
#include "models/families/settings.h"
#include "models/layers/moe.h"

namespace sailfin {

ModelSpec describe_mixtral(const Config& config) {
  auto [model, attention, mlp] = read_llama_like(config, {.max_position_embeddings = 131'072,
                                                          .kv_heads = 8,
                                                          .norm_epsilon = 1e-5,
                                                          .rope = {.base = 1e6}});
  const MoeSpec moe = {
      .routing = read_routing(config, {.experts = {8}, .top_k = 2, .renormalizes = true}),
      .intermediate_size = read_expert_width(config, "intermediate_size"),
      .names = {.block = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2"},
      .norm = model.norm,
  };
  attention.window = config.count("sliding_window").value_or(0);
  std::ranges::fill(model.layers, LayerSpec{attention, moe});
  return model;
}

}  // namespace sailfin
