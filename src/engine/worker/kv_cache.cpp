#include "engine/worker/kv_cache.h"

#include <cstddef>
#include <utility>

#include "core/math.h"

namespace sailfin {

KvCache::KvCache(Device& device, const Model& model, const Settings& settings, int page_count) {
  constexpr std::size_t kPlaneAlignment = 256;
  const std::size_t tokens = static_cast<std::size_t>(page_count) * settings.page_size;
  const std::vector<CacheNeed> needs = model.cache_needs();
  std::size_t total = 0;
  for (const CacheNeed& need : needs) {
    for (const std::size_t bytes : need.planes) total += round_up(bytes * tokens, kPlaneAlignment);
  }
  memory_ = device.allocate(total);
  std::byte* next = memory_.get();
  for (const CacheNeed& need : needs) {
    CachePlanes& layer = layers_.emplace_back(CachePlanes{.page_count = page_count});
    for (const std::size_t bytes : need.planes) {
      layer.planes.push_back(std::exchange(next, next + round_up(bytes * tokens, kPlaneAlignment)));
    }
  }
}

}  // namespace sailfin
