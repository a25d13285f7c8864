#pragma once

#include <cstdint>
#include <vector>

namespace sailfin {

using PageId = std::int32_t;
inline constexpr PageId kNoPage = -1;

/// Counts who holds each page of the KV cache. One that nobody holds is free, or else cached: it
/// keeps its content until it is evicted.
class PagePool {
 public:
  explicit PagePool(int page_count);

  int page_count() const { return static_cast<int>(holders_.size()); }
  int free_pages() const { return static_cast<int>(free_.size()); }
  int cached_pages() const { return cached_; }
  int available_pages() const { return free_pages() + cached_pages(); }
  int holders(PageId page) const { return holders_[page]; }

  /// Throws Error if no page is free.
  PageId allocate();
  /// Adds a holder to a page that is held or cached.
  void share(PageId page);
  /// Once its last holder has gone, the page is cached if it `is_worth_keeping`.
  void release(PageId page, bool is_worth_keeping);
  /// The cached page that was let go longest ago. There must be one.
  PageId oldest() const { return ring_[anchor()].newer; }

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
};

}  // namespace sailfin
