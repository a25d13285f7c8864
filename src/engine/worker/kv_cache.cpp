#include "engine/worker/kv_cache.h"

#include <cstddef>
#include <utility>

#include "core/math.h"

namespace sailfin {

KvCache::KvCache(Device& device, const Model& model, const Settings& settings, int page_count) {
  constexpr std::size_t kPlaneAlignment = 256;
  const ModelConfig& config = model.config();
  const DType type = settings.cache_type();
  const AttentionShape& shape = model.attention_shapes().front();
  const std::size_t head_values =
      static_cast<std::size_t>(page_count) * settings.page_size * shape.head_dim;
  const std::size_t plane_bytes =
      round_up(size_of(type) * shape.kv_heads * head_values, kPlaneAlignment);
  const std::size_t index_bytes = round_up(size_of(settings.type) * head_values, kPlaneAlignment);
  memory_ =
      device.allocate(2 * plane_bytes * config.layers.size() + index_bytes * config.indexers());
  std::byte* next = memory_.get();
  const auto take = [&](std::size_t bytes) { return std::exchange(next, next + bytes); };
  for (std::size_t layer = 0; layer < config.layers.size(); ++layer) {
    layers_.push_back(
        {.keys = take(plane_bytes),
         .values = take(plane_bytes),
         .type = type,
         .page_count = page_count,
         .key_scale = model.cache_scales(layer).key,
         .value_scale = model.cache_scales(layer).value,
         .index_keys = config.layers[layer].has_indexer() ? take(index_bytes) : nullptr,
         .index_type = settings.type});
  }
}

}  // namespace sailfin
