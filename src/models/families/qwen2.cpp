#include "models/families/families.h"

namespace sailfin {

void set_qwen_windows(const Config& config, ModelSpec& model) {
  const bool slides = config.flag("use_sliding_window").value_or(false);
  set_windows(config, slides ? read_window(config) : 0,
              config.integer("max_window_layers").value_or(28), model);
}

ModelSpec describe_qwen2(const Config& config) {
  ModelSpec model =
      read_shared_settings(config, {.max_position_embeddings = 32'768, .kv_heads = 32});
  model.has_qkv_bias = true;
  set_qwen_windows(config, model);
  return model;
}

}  // namespace sailfin
