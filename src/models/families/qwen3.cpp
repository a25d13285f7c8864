#include "models/families/families.h"
#include "models/families/llama_like.h"

namespace sailfin {

ModelSpec describe_qwen3(const Config& config) {
  LlamaLike parts =
      read_llama_like(config, {.max_position_embeddings = 32'768, .kv_heads = 32, .head_dim = 128});
  parts.attention.has_qkv_bias = config.flag("attention_bias").value_or(false);
  parts.attention.has_output_bias = parts.attention.has_qkv_bias;
  parts.attention.has_qk_norm = true;
  return parts.stack(read_qwen_windows(config, parts.model));
}

}  // namespace sailfin
