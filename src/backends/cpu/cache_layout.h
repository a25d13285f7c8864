#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ops/step.h"

namespace sailfin::cpu {

/// The order of the cache's planes, where a group is as many slots as a vector has lanes:
///
///     keys    [page][kv head][group][head_dim][slot in the group]
///     values  [page][kv head][slot][head_dim]
///
/// Both products of attention then load whole vectors and sum nothing across lanes.
class CacheLayout {
 public:
  explicit CacheLayout(const AttentionShape& shape)
      : page_bits_(std::countr_zero<std::uint32_t>(shape.page_size)),
        page_heads_(shape.page_heads()),
        head_dim_(shape.head_dim) {}

  /// The cache slot of a position in the sequence that has these pages.
  std::int64_t slot_of(const std::int32_t* pages, int position) const {
    return (std::int64_t{pages[position >> page_bits_]} << page_bits_) + place_in_page(position);
  }

  /// The index of a slot's first value. For the first slot of a group, also of its first key.
  std::int64_t offset_of(std::int64_t slot, int kv_head) const {
    const std::int64_t plane = (slot >> page_bits_) * page_heads_ + kv_head;
    return ((plane << page_bits_) + place_in_page(slot)) * head_dim_;
  }

 private:
  std::int64_t place_in_page(std::int64_t index) const { return index & ((1 << page_bits_) - 1); }

  int page_bits_;
  int page_heads_;
  int head_dim_;
};

/// Index keys lie as the keys of a cache with one KV head do. These two describe that cache.
inline AttentionShape index_shape(const AttentionShape& shape) {
  return {.query_heads = shape.kv_heads,
          .kv_heads = 1,
          .head_dim = shape.head_dim,
          .page_size = shape.page_size};
}

/// It has no values, so a kernel that prefetches them gets the keys again.
inline LayerCache index_cache(const LayerCache& cache) {
  return {.keys = cache.index_keys, .values = cache.index_keys, .type = cache.index_type};
}

/// The RoPE keys of a latent cache lie so too.
inline AttentionShape rope_shape(const AttentionShape& shape) {
  AttentionShape keys = index_shape(shape);
  keys.head_dim = shape.latent.rope_dim;
  return keys;
}

/// What latent attention needs for a row: its absorbed queries, and one head on either side of a
/// projection.
inline std::int64_t absorbed_floats(const AttentionShape& shape) {
  const auto [rope_dim, key_dim, value_dim] = shape.latent;
  return std::int64_t{shape.query_heads} * (shape.head_dim + rope_dim) + shape.head_dim +
         std::max(key_dim, value_dim);
}

}  // namespace sailfin::cpu
