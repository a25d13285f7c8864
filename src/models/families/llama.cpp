#include "models/families/families.h"
#include "models/families/llama_like.h"
#include "models/families/settings.h"

namespace sailfin {

LlamaLike read_llama_parts(const Config& config, const FamilyDefaults& defaults) {
  LlamaLike parts = read_llama_like(config, defaults);
  parts.attention.has_qkv_bias = config.flag("attention_bias").value_or(false);
  parts.attention.has_output_bias = parts.attention.has_qkv_bias;
  parts.mlp.has_bias = config.flag("mlp_bias").value_or(false);
  return parts;
}

ModelSpec describe_llama(const Config& config) {
  const LlamaLike parts = read_llama_parts(config, kLlamaDefaults);
  // transformers ignores such a window in its masks, and obeys it in its cache.
  if (config.count("sliding_window").value_or(INT32_MAX) < parts.model.max_length) {
    config.refuse("sliding_window", "Llama has no window; set it to null with --hf-overrides");
  }
  return parts.stack(read_windows(config, /*window=*/0, /*first_layer=*/0, parts.model));
}

}  // namespace sailfin
