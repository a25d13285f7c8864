// Llama, but some layers have no RoPE.

#include <array>

#include "models/families/families.h"
#include "models/families/settings.h"

namespace sailfin {

ModelSpec describe_smollm3(const Config& config) {
  // Despite its name, it has a 1 for each layer that has RoPE.
  static constexpr std::array<std::string_view, 1> kRopeLayers = {"no_rope_layers"};
  auto [model, attention, mlp] = read_llama_parts(config, {.max_position_embeddings = 32'768,
                                                           .kv_heads = 4,
                                                           .rope = {.base = 2e6},
                                                           .has_tied_embeddings = true,
                                                           .own_settings = kRopeLayers});
  const bool slides = config.flag("use_sliding_window").value_or(false);
  const std::vector<std::int32_t> windows =
      read_windows(config, slides ? read_window(config, 0) : 0, /*first_layer=*/0, model);
  const std::size_t interval = config.count("no_rope_layer_interval").value_or(4);
  const std::vector<bool> listed = config.has(kRopeLayers[0])
                                       ? read_layer_switches(config, kRopeLayers[0], model)
                                       : std::vector<bool>();
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    const bool has_rope = listed.empty() ? (layer + 1) % interval != 0 : listed[layer];
    AttentionSpec own = attention;
    if (!has_rope) own.rope.scaling = ProportionalRope{.share = 0};
    if (!has_rope || config.has("layer_types")) own.window = windows[layer];
    model.layers[layer] = {own, mlp};
  }
  return model;
}

}  // namespace sailfin
