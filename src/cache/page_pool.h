#pragma once

#include <cstdint>
#include <vector>

namespace sailfin {

using PageId = std::int32_t;
inline constexpr PageId kNoPage = -1;

/// What the content of a page is worth once nobody holds it.
enum class Worth : std::uint8_t {
  /// It goes before all others: it has a copy in another tier, or something has superseded it.
  kExpendable,
  kPlain,
  /// It is likely to be used again, and lasts PagePool::kFavour times as long as a plain one.
  kFavoured,
  kNothing
};

/// Counts who holds each page of the KV cache. One that nobody holds is free, or else cached: it
/// keeps its content until it is evicted.
class PagePool {
 public:
  /// A ratio of ages suits a pool of any size, and leaves a new conversation time to return.
  static constexpr int kFavour = 4;

  /// It has no pages until extend_to().
  explicit PagePool(int capacity);

  int capacity() const { return static_cast<int>(holders_.size()); }
  int page_count() const { return page_count_; }
  int free_pages() const { return static_cast<int>(free_.size()); }
  int cached_pages() const { return cached_; }
  int available_pages() const { return free_pages() + cached_pages(); }
  /// Those that are free or expendable.
  int spare_pages() const { return free_pages() + expendable_; }
  int holders(PageId page) const { return holders_[page]; }

  void extend_to(int page_count);
  /// Throws Error if no page is free.
  PageId allocate();
  /// Adds a holder to a page that is held or cached.
  void share(PageId page);
  /// Only the `worth` that the last holder gives counts.
  void release(PageId page, Worth worth);
  /// The cached page to evict next. There must be one.
  PageId victim() const;
  /// The same among those that are not expendable.
  PageId least_valued() const;

 private:
  static constexpr int kRings = 3;

  /// The cached pages of each worth form a ring, in the order of their release.
  struct Member {
    PageId older = 0;
    PageId newer = 0;
    Worth worth = Worth::kNothing;
    /// How many pages had been cached before it.
    std::int64_t time = 0;
  };

  /// A ring's extra member, which lies between its newest page and its oldest.
  PageId anchor(Worth worth) const { return capacity() + static_cast<int>(worth); }
  /// The anchor if the ring is empty.
  PageId oldest(Worth worth) const { return rings_[anchor(worth)].newer; }
  void join_ring(PageId page, Worth worth);
  void leave_ring(PageId page);

  std::vector<int> holders_;
  /// A stack, so that a light load keeps to the same few pages and a CPU commits no others.
  std::vector<PageId> free_;
  std::vector<Member> rings_;
  int page_count_ = 0;
  int cached_ = 0;
  int expendable_ = 0;
  std::int64_t now_ = 0;
};

}  // namespace sailfin
