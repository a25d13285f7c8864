#include "models/families/families.h"
#include "models/families/llama_like.h"

namespace sailfin {

LlamaLike read_qwen3_parts(const Config& config, const FamilyDefaults& defaults) {
  LlamaLike parts = read_llama_like(config, defaults);
  parts.attention.has_qkv_bias = config.flag("attention_bias").value_or(false);
  parts.attention.has_output_bias = parts.attention.has_qkv_bias;
  parts.attention.has_qk_norm = true;
  return parts;
}

ModelSpec describe_qwen3(const Config& config) {
  const LlamaLike parts = read_qwen3_parts(config, kQwen3Defaults);
  return parts.stack(read_qwen_windows(config, parts.model));
}

}  // namespace sailfin
