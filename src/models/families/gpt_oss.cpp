#include "models/families/families.h"
#include "models/families/settings.h"
#include "models/layers/moe.h"

namespace sailfin {

ModelSpec describe_gpt_oss(const Config& config) {
  auto [model, attention, mlp] = read_llama_like(config, {.max_position_embeddings = 131'072,
                                                          .kv_heads = 8,
                                                          .head_dim = 64,
                                                          .norm_epsilon = 1e-5,
                                                          .rope = {.base = 150'000}});
  if (!config.is_set("rope_scaling") && !config.is_set("rope_parameters")) {
    config.refuse("rope_scaling",
                  R"(gpt-oss needs one; give its YaRN settings, or {"rope_type": "default"})");
  }
  // transformers has this limit whatever the file says, and vLLM likewise.
  constexpr float kLimit = 7;
  if (config.number("swiglu_limit").value_or(kLimit) != kLimit) {
    config.refuse("swiglu_limit", "only 7 is supported");
  }
  attention.has_qkv_bias = attention.has_output_bias = config.flag("attention_bias").value_or(true);
  attention.has_sinks = true;
  // A softmax over the best logits is that over all, renormalized.
  const MoeSpec moe = {
      .routing = read_routing(config, {.experts = {128}, .top_k = 4, .renormalizes = true}),
      .intermediate_size = read_expert_width(config, "intermediate_size"),
      .names = {.router = "router"},
      .gating = {.alpha = 1.702F, .limit = kLimit, .up_offset = 1},
      .norm = model.norm,
      .has_biases = true,
      .is_interleaved = true};
  const std::vector<std::int32_t> windows =
      read_periodic_windows(config, read_window(config, 128), /*period=*/2, model);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    attention.window = windows[layer];
    model.layers[layer] = {attention, moe};
  }
  return model;
}

}  // namespace sailfin
