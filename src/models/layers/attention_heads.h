#pragma once

// What plain and latent attention do alike.

#include <algorithm>
#include <cstdint>
#include <string>

#include "models/builder.h"
#include "models/forward.h"

namespace sailfin {

/// A rank's heads of a module. Several ranks have the same head if there are more ranks than heads.
inline Module heads_of(const std::string& name, std::int64_t heads, std::int64_t head_dim,
                       const Partition& partition) {
  const std::int64_t first = heads * partition.tp_rank() / partition.tp_size;
  const std::int64_t count = std::max<std::int64_t>(heads / partition.tp_size, 1);
  return {name, heads * head_dim, Range{first * head_dim, count * head_dim}};
}

inline LayerCache layer_cache(const CachePlanes& memory, DType type, const CacheScales& scales) {
  return {.keys = memory.planes[0],
          .values = memory.planes[1],
          .type = type,
          .page_count = memory.page_count,
          .key_scale = scales.key,
          .value_scale = scales.value};
}

}  // namespace sailfin
