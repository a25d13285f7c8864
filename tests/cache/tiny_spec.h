#pragma once

#include <vector>

#include "cache/cache_spec.h"

namespace sailfin {

/// A layer for each window, and a group too unless they are all alike.
inline CacheSpec spec_with_windows(const std::vector<int>& windows, int page_size) {
  std::vector<CacheNeed> needs;
  needs.reserve(windows.size());
  for (const int window : windows) needs.push_back({.window = window, .planes = {1}});
  return {needs, page_size, /*max_length=*/1 << 20};
}

}  // namespace sailfin
