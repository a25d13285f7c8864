#include "engine/worker/kv_cache.h"

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/math.h"

namespace sailfin {

KvCache::KvCache(Device& device, const CacheSpec& spec, int blocks) {
  constexpr std::size_t kPlaneAlignment = 256;
  const std::int64_t pages = std::int64_t{blocks} * spec.groups();
  const CacheSpec::State& state = spec.state();
  const auto plane_bytes = [&](std::size_t size) {
    return round_up(size * pages * spec.page_size(), kPlaneAlignment);
  };
  // The planes that hold states come first, evenly spaced.
  std::size_t state_end = 0;
  std::size_t end = state.planes * plane_bytes(state.plane_size);
  std::vector<std::size_t> starts;
  for (const std::size_t size : spec.planes()) {
    std::size_t& next = size == state.plane_size ? state_end : end;
    starts.push_back(std::exchange(next, next + plane_bytes(size)));
  }
  memory_ = device.allocate(end);
  for (const CacheSpec::Layer& layer : spec.layers()) {
    CachePlanes& own = layers_.emplace_back(CachePlanes{.page_count = pages, .group = layer.group});
    for (const int plane : layer.planes) own.planes.push_back(memory_.get() + starts[plane]);
    own.state = {.base = memory_.get(),
                 .plane_stride = static_cast<std::int64_t>(plane_bytes(state.plane_size)),
                 .page_stride = static_cast<std::int64_t>(state.plane_size) * spec.page_size(),
                 .planes = state.planes,
                 .cell_bits = state.cell_bits,
                 .first_byte = layer.first_state_byte};
  }
}

}  // namespace sailfin
