#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "cache/cache_journal.h"
#include "cache/page_pool.h"
#include "cache/prefix_tree.h"

namespace sailfin {

/// What a prefix may have in a tier: the page of one group, or the pages of a snapshot.
struct Place {
  static constexpr int kSnapshot = -1;

  PrefixId prefix = kNoPrefix;
  int group = 0;
};

/// The pages of one memory, and the places that they fill. A filled place holds its prefix, and
/// its pages are held, given back and evicted together.
class CacheTier {
 public:
  /// The tree must outlive it.
  CacheTier(PrefixTree& tree, int groups, int capacity);

  /// The journal must outlive it.
  void report_to(CacheJournal& journal, CacheChanges::Tier tier) {
    journal_ = &journal;
    tier_ = tier;
  }

  const PagePool& pool() const { return pool_; }
  void extend_to(int page_count) { pool_.extend_to(page_count); }

  /// Empty if the place is. It holds until the place is vacated.
  std::span<const PageId> find(const Place& place) const;
  /// The page must be cached.
  Place place_of(PageId page) const { return places_[page]; }

  /// Evicts if no page is free. The caller holds it.
  PageId allocate();
  std::vector<PageId> allocate(int count);
  void hold(std::span<const PageId> pages);
  /// Those that fill a place are cached, with the worth of its prefix unless `is_expendable`.
  void give_back(std::span<const PageId> pages, bool is_expendable = false);

  /// The place must be empty, and the pages held.
  void fill(const Place& place, std::span<const PageId> pages);
  // These do nothing to an empty place.
  /// Its pages are free once nobody holds them.
  void vacate(const Place& place);
  /// Makes it the last to be evicted.
  void refresh(const Place& place);
  /// Makes it expendable, unless it is held.
  void demote(const Place& place);

  /// Some page must be cached.
  void evict() { vacate(place_of(pool_.victim())); }

 private:
  std::size_t index_of(const Place& place) const { return place.prefix * groups_ + place.group; }

  PrefixTree& tree_;
  CacheJournal* journal_ = nullptr;
  CacheChanges::Tier tier_ = {};
  std::size_t groups_;
  PagePool pool_;
  /// For each page.
  std::vector<Place> places_;
  /// For each prefix and group. It is reserved whole, and touched as the tree fills.
  std::vector<PageId> pages_;
  std::unordered_map<PrefixId, std::vector<PageId>> snapshots_;
};

}  // namespace sailfin
