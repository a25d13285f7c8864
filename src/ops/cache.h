#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/state.h"

namespace sailfin {

/// What one layer keeps in the paged cache.
struct CacheNeed {
  /// As AttentionShape::window. Pages that lie wholly before it are given back.
  std::int32_t window = 0;
  /// The bytes that a token takes in each plane, such as the keys and the values.
  std::vector<std::size_t> planes;
  /// Its part of a sequence's recurrent state.
  std::size_t state_bytes = 0;
  /// So many of the first planes, which have one size, can do with gaps between their pages.
  int spreadable_planes = 0;

  bool operator==(const CacheNeed&) const = default;
};

/// The memory that a layer was given for its CacheNeed.
struct CachePlanes {
  /// Each has room for `page_count` pages.
  std::vector<std::byte*> planes;
  std::int64_t page_count = 0;
  /// The layers of a group have the same page tables.
  int group = 0;
  StateMemory state;
  /// The pages of its spreadable planes lie this many times their size apart.
  int spread = 1;
};

}  // namespace sailfin
