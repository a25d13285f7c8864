#include "models/families/families.h"
#include "models/families/llama_like.h"
#include "models/families/settings.h"

namespace sailfin {

std::vector<std::int32_t> read_qwen_windows(const Config& config, const ModelSpec& model) {
  const bool slides = config.flag("use_sliding_window").value_or(false);
  return read_windows(config, slides ? read_window(config) : 0,
                      config.integer("max_window_layers").value_or(28), model);
}

ModelSpec describe_qwen2(const Config& config) {
  LlamaLike parts = read_llama_like(config, {.max_position_embeddings = 32'768, .kv_heads = 32});
  parts.attention.has_qkv_bias = true;
  return parts.stack(read_qwen_windows(config, parts.model));
}

}  // namespace sailfin
