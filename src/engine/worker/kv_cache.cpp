#include "engine/worker/kv_cache.h"

#include <cstddef>
#include <cstdint>

#include "core/math.h"

namespace sailfin {

KvCache::KvCache(Device& device, const CacheSpec& spec, int blocks) {
  constexpr std::size_t kPlaneAlignment = 256;
  const std::int64_t pages = std::int64_t{blocks} * spec.groups();
  std::vector<std::size_t> starts = {0};
  for (const std::size_t bytes : spec.planes()) {
    starts.push_back(starts.back() + round_up(bytes * pages * spec.page_size(), kPlaneAlignment));
  }
  memory_ = device.allocate(starts.back());
  for (const CacheSpec::Layer& layer : spec.layers()) {
    CachePlanes& own = layers_.emplace_back(CachePlanes{.page_count = pages, .group = layer.group});
    for (const int plane : layer.planes) own.planes.push_back(memory_.get() + starts[plane]);
  }
}

}  // namespace sailfin
