#include "engine/worker/kv_cache.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "core/math.h"

namespace sailfin {

KvCache::KvCache(Device& device, const CacheSpec& spec, int blocks)
    : page_bytes_(spec.page_bytes()) {
  constexpr std::size_t kPlaneAlignment = 256;
  const std::int64_t pages = std::int64_t{blocks} * spec.groups();
  const std::span planes = spec.planes();
  const auto plane_bytes = [&](std::size_t size) {
    return round_up(size * pages * spec.page_size(), kPlaneAlignment);
  };
  std::size_t bytes = 0;
  for (const std::size_t size : planes) bytes += plane_bytes(size);
  memory_ = device.allocate(bytes);

  // Planes of one size lie side by side, as a state and a strided copy need them.
  std::map<std::size_t, std::vector<std::size_t>, std::greater<>> by_size;
  for (std::size_t plane = 0; plane < planes.size(); ++plane)
    by_size[planes[plane]].push_back(plane);
  std::vector<std::byte*> starts(planes.size());
  for (std::byte* next = memory_.get(); const auto& [size, alike] : by_size) {
    runs_.push_back({.device = next,
                     .width = size * spec.page_size(),
                     .rows = alike.size(),
                     .pitch = plane_bytes(size)});
    for (const std::size_t plane : alike)
      starts[plane] = std::exchange(next, next + plane_bytes(size));
  }

  const CacheSpec::State& state = spec.state();
  std::byte* state_base = spec.has_state() ? starts[by_size[state.plane_size].front()] : nullptr;
  for (const CacheSpec::Layer& layer : spec.layers()) {
    CachePlanes& own = layers_.emplace_back(
        CachePlanes{.page_count = pages, .group = layer.group, .spread = layer.spread});
    for (std::size_t i = 0; i < layer.planes.size(); ++i)
      own.planes.push_back(starts[layer.planes[i]] + layer.offsets[i] * spec.page_size());
    own.state = {.base = state_base,
                 .plane_stride = static_cast<std::int64_t>(plane_bytes(state.plane_size)),
                 .page_stride = static_cast<std::int64_t>(state.plane_size) * spec.page_size(),
                 .planes = state.planes,
                 .cell_bits = state.cell_bits,
                 .first_byte = layer.first_state_byte};
  }
}

void KvCache::list_copies(PageId page, std::byte* host, std::vector<StridedCopy>& copies) const {
  for (StridedCopy copy : runs_) {
    copy.device += page * copy.width;
    copy.host = std::exchange(host, host + copy.rows * copy.width);
    copies.push_back(copy);
  }
}

}  // namespace sailfin
