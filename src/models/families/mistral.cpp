#include "models/families/families.h"

namespace sailfin {

ModelSpec describe_mistral(const Config& config) {
  ModelSpec model =
      read_shared_settings(config, {.max_position_embeddings = 131'072, .kv_heads = 8});
  set_windows(config, read_window(config), /*first_layer=*/0, model);
  return model;
}

}  // namespace sailfin
