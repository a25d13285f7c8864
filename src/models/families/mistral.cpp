#include "models/families/families.h"
#include "models/families/llama_like.h"
#include "models/families/settings.h"

namespace sailfin {

ModelSpec describe_mistral(const Config& config) {
  const LlamaLike parts =
      read_llama_like(config, {.max_position_embeddings = 131'072, .kv_heads = 8});
  return parts.stack(read_windows(config, read_window(config), /*first_layer=*/0, parts.model));
}

}  // namespace sailfin
