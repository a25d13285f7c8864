#include "cache/cache_tier.h"

#include <algorithm>

namespace sailfin {

CacheTier::CacheTier(PrefixTree& tree, int groups, int capacity)
    : tree_(tree), groups_(groups), pool_(capacity), places_(capacity) {
  if (capacity > 0) pages_.reserve(tree.capacity() * groups_);
}

std::span<const PageId> CacheTier::find(const Place& place) const {
  if (place.group == Place::kSnapshot) {
    const auto snapshot = snapshots_.find(place.prefix);
    if (snapshot == snapshots_.end()) return {};
    return snapshot->second;
  }
  const std::size_t index = index_of(place);
  if (index >= pages_.size() || pages_[index] == kNoPage) return {};
  return {&pages_[index], 1};
}

PageId CacheTier::allocate() {
  if (pool_.free_pages() == 0 && pool_.cached_pages() > 0) evict();
  return pool_.allocate();
}

std::vector<PageId> CacheTier::allocate(int count) {
  std::vector<PageId> pages(count);
  for (PageId& page : pages) page = allocate();
  return pages;
}

void CacheTier::hold(std::span<const PageId> pages) {
  for (const PageId page : pages) pool_.share(page);
}

void CacheTier::give_back(std::span<const PageId> pages, bool is_expendable) {
  const auto worth_of = [&](PrefixId prefix) {
    if (prefix == kNoPrefix) return Worth::kNothing;
    if (is_expendable) return Worth::kExpendable;
    return tree_.marks(prefix).is_favoured ? Worth::kFavoured : Worth::kPlain;
  };
  for (const PageId page : pages) pool_.release(page, worth_of(places_[page].prefix));
}

void CacheTier::fill(const Place& place, std::span<const PageId> pages) {
  if (place.group == Place::kSnapshot) {
    snapshots_[place.prefix].assign(pages.begin(), pages.end());
  } else {
    pages_.resize(std::max(pages_.size(), index_of(place) + 1), kNoPage);
    pages_[index_of(place)] = pages.front();
  }
  for (const PageId page : pages) places_[page] = place;
  tree_.hold(place.prefix);
  if (journal_ != nullptr) {
    journal_->note(CacheChanges::Kind::kStored, tier_, place.prefix, place.group);
  }
}

void CacheTier::vacate(const Place& place) {
  const std::span pages = find(place);
  if (pages.empty()) return;
  hold(pages);
  for (const PageId page : pages) places_[page] = {};
  give_back(pages);
  if (place.group == Place::kSnapshot) {
    snapshots_.erase(place.prefix);
  } else {
    pages_[index_of(place)] = kNoPage;
  }
  if (journal_ != nullptr) {
    journal_->note(CacheChanges::Kind::kRemoved, tier_, place.prefix, place.group);
  }
  tree_.let_go(place.prefix);
}

void CacheTier::refresh(const Place& place) {
  const std::span pages = find(place);
  hold(pages);
  give_back(pages);
}

void CacheTier::demote(const Place& place) {
  const std::span pages = find(place);
  hold(pages);
  give_back(pages, /*is_expendable=*/true);
}

}  // namespace sailfin
