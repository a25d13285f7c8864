#include "models/families/families.h"

namespace sailfin {

ModelSpec describe_llama(const Config& config) {
  ModelSpec model = read_shared_settings(config, {.max_position_embeddings = 2048});
  model.has_qkv_bias = config.flag("attention_bias").value_or(false);
  model.has_output_bias = model.has_qkv_bias;
  model.has_mlp_bias = config.flag("mlp_bias").value_or(false);
  // transformers ignores such a window in its masks, and obeys it in its cache.
  if (config.count("sliding_window").value_or(INT32_MAX) < model.max_length()) {
    config.refuse("sliding_window", "Llama has no window; set it to null with --hf-overrides");
  }
  set_windows(config, /*window=*/0, /*first_layer=*/0, model);
  return model;
}

}  // namespace sailfin
