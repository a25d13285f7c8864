#pragma once

#include <vector>

#include "cache/cache_spec.h"

namespace sailfin {

/// A layer for each window, and a group too unless they are all alike. A state takes two pages
/// or fewer.
inline CacheSpec spec_with_windows(const std::vector<int>& windows, int page_size,
                                   bool has_state = false) {
  std::vector<CacheNeed> needs;
  needs.reserve(windows.size());
  const std::size_t plane = has_state ? StateMemory::kAlignment / page_size : 1;
  for (const int window : windows) needs.push_back({.window = window, .planes = {plane}});
  if (has_state) needs.push_back({.state_bytes = 2 * StateMemory::kAlignment});
  return {needs, page_size, /*max_length=*/1 << 20};
}

}  // namespace sailfin
