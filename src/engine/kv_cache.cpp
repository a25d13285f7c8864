#include "engine/kv_cache.h"

#include <cstddef>

#include "core/math.h"

namespace sailfin {

KvCache::KvCache(Device& device, const Model& model, const Settings& settings, int page_count) {
  constexpr std::size_t kPlaneAlignment = 256;
  const ModelConfig& config = model.config();
  const DType type = settings.cache_type();
  const AttentionShape& shape = model.attention_shapes().front();
  const std::size_t plane_bytes =
      round_up(size_of(type) * shape.kv_heads * shape.head_dim * settings.page_size * page_count,
               kPlaneAlignment);
  memory_ = device.allocate(2 * plane_bytes * config.layers.size());
  for (std::size_t layer = 0; layer < config.layers.size(); ++layer) {
    std::byte* const keys = memory_.get() + 2 * plane_bytes * layer;
    layers_.push_back({.keys = keys,
                       .values = keys + plane_bytes,
                       .type = type,
                       .page_count = page_count,
                       .key_scale = model.cache_scales(layer).key,
                       .value_scale = model.cache_scales(layer).value});
  }
}

}  // namespace sailfin
