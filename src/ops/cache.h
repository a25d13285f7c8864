#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/range.h"
#include "ops/state.h"

namespace sailfin {

/// Those of a layer's heads that one TP rank has. By default, all ranks have the same one.
struct HeadShare {
  Range own = {0, 1};
  std::int64_t total = 1;

  bool operator==(const HeadShare&) const = default;
};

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

  // How TP ranks divide it, for a server of another TP size. All else is the same on all ranks.
  HeadShare heads;
  /// In so many of the first planes, a page has the bytes of one head after another's.
  int divided_planes = 0;
  /// The state starts with these parts, each of which has so many bytes for one head after another.
  std::vector<std::int64_t> state_parts;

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
