#pragma once

// What passes between a scheduler and the ranks that copy its pages to and from the host tier.

#include <cstdint>
#include <vector>

#include "cache/page_pool.h"

namespace sailfin {

struct PageMove {
  PageId device = kNoPage;
  PageId host = kNoPage;
};

/// No step in flight uses their device pages, so they may start at once. Each list is copied in
/// order, after the earlier ones of its kind.
struct Transfers {
  /// To the host.
  std::vector<PageMove> saves;
  std::vector<PageMove> loads;

  bool empty() const { return saves.empty() && loads.empty(); }
};

/// All three count pages, and only grow.
struct TransferProgress {
  /// The first so many pages of the host tier have memory.
  int pinned = 0;
  std::int64_t saved = 0;
  std::int64_t loaded = 0;
};

}  // namespace sailfin
