#include "models/families/families.h"

namespace sailfin {

ModelSpec describe_qwen3(const Config& config) {
  ModelSpec model = read_shared_settings(
      config, {.max_position_embeddings = 32'768, .kv_heads = 32, .head_dim = 128});
  model.has_qkv_bias = config.flag("attention_bias").value_or(false);
  model.has_output_bias = model.has_qkv_bias;
  model.has_qk_norm = true;
  set_qwen_windows(config, model);
  return model;
}

}  // namespace sailfin
