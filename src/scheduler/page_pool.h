#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sailfin/request.h"
#include "scheduler/prefix_index.h"

namespace sailfin {

/// Counts who holds each page of the KV cache. A published page keeps its content when its last
/// holder lets go, and can be found again until it is needed for something else.
class PagePool {
 public:
  PagePool(int page_count, int page_size);

  int page_count() const { return static_cast<int>(holders_.size()); }
  int free_pages() const { return static_cast<int>(free_.size()); }
  /// Published pages that nobody holds.
  int cached_pages() const { return cached_; }
  int available_pages() const { return free_pages() + cached_pages(); }
  int holders(PageId page) const { return holders_[page]; }

  /// Takes a free page, or else the cached one that was let go longest ago. One must be available.
  PageId allocate();
  /// Adds a holder to a page that find() gave.
  void share(PageId page);
  void release(PageId page);

  PrefixId root_of(std::string_view scope) { return index_.root_of(scope); }
  /// The page that holds `tokens` after `parent`.
  std::optional<PrefixIndex::Match> find(PrefixId parent, std::span<const TokenId> tokens) const {
    return index_.find(parent, tokens);
  }
  /// Declares that a held page has `tokens` after `parent`, and names the prefix that it ends.
  /// If another page has them already, that one stays the published one.
  PrefixId publish(PageId page, PrefixId parent, std::span<const TokenId> tokens);

 private:
  /// Cached pages form a ring, in the order of their release.
  struct Neighbours {
    PageId older = 0;
    PageId newer = 0;
  };

  /// The ring's extra member, which lies between the newest page and the oldest.
  PageId anchor() const { return page_count(); }
  void join_ring(PageId page);
  void leave_ring(PageId page);

  std::vector<int> holders_;
  /// A stack, so that a light load keeps to the same few pages and a CPU commits no others.
  std::vector<PageId> free_;
  std::vector<Neighbours> ring_;
  int cached_ = 0;
  PrefixIndex index_;
};

}  // namespace sailfin
