#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "cache/page_pool.h"

namespace sailfin {

/// The host tiers of one node's ranks. Any thread may use it, while the ranks live.
struct NodePages {
  /// Ranks count through all nodes. Throws Error unless this node has such a page.
  std::function<std::span<std::byte>(int rank, PageId page)> memory_of;
  /// A CPU orders the keys of a page by the floats in its vectors. It is 0 for a GPU.
  int lanes = 0;
};

}  // namespace sailfin
