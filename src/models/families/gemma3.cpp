#include <array>
#include <cmath>

#include "models/families/families.h"
#include "models/families/gemma.h"

namespace sailfin {

ModelSpec describe_gemma3(const Config& config) {
  static constexpr std::array<std::string_view, 1> kOwnSettings = {"final_logit_softcapping"};
  auto [model, attention, mlp] = read_gemma_parts(config, {.max_position_embeddings = 131'072,
                                                           .norm_offset = 1,
                                                           .vocab_size = 262'208,
                                                           .own_settings = kOwnSettings});
  if (config.is_set("use_bidirectional_attention")) {
    config.refuse("use_bidirectional_attention", "only causal attention is supported");
  }
  attention.score_scale =
      1 / std::sqrt(config.positive_number("query_pre_attn_scalar").value_or(256));

  // transformers 4 has the two bases at the top, and a scaling for the full layers alone.
  const auto read_rope = [&, length = model.max_length](const LayerKind& kind, const char* base_key,
                                                        double base) {
    return read_layer_rope(config, rope_section_of(config, kind), length,
                           config.positive_number(base_key).value_or(base));
  };
  const RopeConfig sliding = read_rope(kSlidingAttention, "rope_local_base_freq", 1e4);
  RopeConfig full = read_rope(kFullAttention, "rope_theta", 1e6);
  if (const std::optional<Config> scaling = config.section("rope_scaling")) {
    full = read_layer_rope(config, scaling, model.max_length, full.base);
  }

  const std::vector<std::int32_t> windows = read_periodic_windows(
      config, read_window(config), config.count("sliding_window_pattern").value_or(6), model);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    attention.window = windows[layer];
    attention.rope = attention.window > 0 ? sliding : full;
    model.layers[layer] = {Sandwiched<AttentionSpec>{attention, {kAfterAttention, model.norm}},
                           Sandwiched<MlpSpec>{mlp, {kAfterFeedForward, model.norm}}};
  }
  return model;
}

}  // namespace sailfin
