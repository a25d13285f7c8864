#include "cache/cache_manager.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "core/math.h"

namespace sailfin {
namespace {

/// A cached window is found through all the prefixes before it, which have lost their pages.
int most_prefixes(const CacheSpec& spec, std::int64_t pages, int max_length) {
  constexpr std::int64_t kPrefixesPerPage = 16;
  constexpr std::int64_t kAffordable = 1 << 20;
  const std::int64_t longest_chain = max_length / spec.page_size() + 1;
  const std::int64_t ample = std::min(kPrefixesPerPage * pages + 2 * longest_chain, kAffordable);
  return static_cast<int>(std::max(ample, pages + pages / 4 + longest_chain));
}

}  // namespace

CacheManager::CacheManager(CacheSpec spec, int blocks, int max_length, bool caches_prefixes)
    : spec_(std::move(spec)),
      caches_prefixes_(caches_prefixes),
      pool_(blocks * spec_.groups()),
      tree_(most_prefixes(spec_, pool_.page_count(), max_length), spec_.page_size(),
            spec_.groups()),
      places_(pool_.page_count()) {}

void CacheManager::start_step() {
  for (std::vector<PageId>& pages : pinned_) give_back(pages);
  pinned_.clear();
  ++step_;
}

CacheManager::Hit CacheManager::match(std::string_view scope, std::span<const TokenId> tokens) {
  const std::size_t page_size = spec_.page_size();
  // For each group, the page after the last one that it lacks.
  std::array<int, CacheSpec::kMostGroups> unbroken_from = {};
  std::size_t served = 0;
  Hit hit;
  matched_.clear();
  for (PrefixId prefix = tree_.find_root(scope); prefix != kNoPrefix && tokens.size() >= page_size;
       tokens = tokens.subspan(page_size)) {
    prefix = tree_.find(prefix, tokens.first(page_size));
    if (prefix == kNoPrefix) break;
    matched_.push_back(prefix);
    const int pages = static_cast<int>(matched_.size());
    bool is_served = true;
    for (int group = 0; group < spec_.groups(); ++group) {
      if (tree_.page(prefix, group) == kNoPage) unbroken_from.at(group) = pages;
      is_served = is_served &&
                  unbroken_from.at(group) <= spec_.first_page(group, pages * spec_.page_size());
    }
    if (!is_served) continue;
    hit.shared_pages = pages;
    if (spec_.has_state()) {
      const auto snapshot = snapshots_.find(prefix);
      if (snapshot == snapshots_.end()) continue;
      hit.is_early = snapshot->second.step == step_;
    }
    served = matched_.size();
  }
  hit.prefixes = std::span(matched_).first(served);
  return hit;
}

std::int64_t CacheManager::pages_to_admit(const Hit& hit, int length) const {
  std::int64_t pages = spec_.pages_for(length);
  for (int group = 0; group < spec_.groups(); ++group) {
    // A shared page that the window leaves does not become available in return.
    for (int index = spec_.first_page(group, length - 1); index < std::ssize(hit.prefixes);
         ++index) {
      if (pool_.holders(tree_.page(hit.prefixes[index], group)) > 0) --pages;
    }
  }
  if (spec_.has_state() && !hit.prefixes.empty()) {
    const std::vector<PageId>& source = snapshots_.at(hit.prefixes.back()).pages;
    if (pool_.holders(source.front()) == 0) pages += std::ssize(source);
  }
  return pages;
}

std::span<const PageId> CacheManager::admit(PageTable& table, const Hit& hit, int length) {
  const int found = static_cast<int>(hit.prefixes.size());
  const bool takes_snapshot =
      spec_.has_state() && pages_to_admit(hit, length) > pool_.available_pages();
  table.groups_.resize(spec_.groups());
  table.length_ = table.published_ = found;
  if (found > 0) tree_.hold(table.prefix_ = hit.prefixes.back());
  for (int group = 0; group < spec_.groups(); ++group) {
    auto& [pages, first] = table.groups_[group];
    first = spec_.first_page(group, found * spec_.page_size());
    pages.assign(first, kNoPage);
    for (const PrefixId prefix : hit.prefixes.subspan(first)) {
      pool_.share(pages.emplace_back(tree_.page(prefix, group)));
    }
  }
  std::span<const PageId> source;
  if (takes_snapshot) {
    source = table.state_ = hold_snapshot(table.prefix_);
    drop_snapshot(table.prefix_);
  } else if (spec_.has_state()) {
    source = pinned_.emplace_back(hold_snapshot(table.prefix_));
    table.state_ = allocate_state();
  }
  for (int group = 0; group < spec_.groups(); ++group) {
    if (spec_.window(group) > 0) continue;
    std::vector<PageId>& pages = table.groups_[group].pages;
    while (std::ssize(pages) < ceil_div(length, spec_.page_size())) pages.push_back(allocate());
  }
  return source;
}

int CacheManager::grow(PageTable& table, int end) {
  const auto is_short = [&](const PageTable::Group& group) {
    return std::ssize(group.pages) == table.length_;
  };
  for (; std::int64_t{table.length_} * spec_.page_size() < end; ++table.length_) {
    if (std::ranges::count_if(table.groups_, is_short) > pool_.available_pages()) {
      return table.length_ * spec_.page_size();
    }
    for (PageTable::Group& group : table.groups_) {
      if (is_short(group)) group.pages.push_back(allocate());
    }
  }
  return end;
}

bool CacheManager::begin_snapshot(PageTable& table, int position, int reserve) {
  if (pool_.available_pages() < spec_.state().pages + reserve) return false;
  table.snapshot_ = allocate_state();
  table.snapshot_position_ = position;
  return true;
}

void CacheManager::publish(PageTable& table, std::string_view scope,
                           std::span<const TokenId> tokens) {
  if (!caches_prefixes_) return;
  const std::size_t page_size = spec_.page_size();
  for (int& index = table.published_; (index + 1) * page_size <= tokens.size(); ++index) {
    if (!extend_prefix(table, scope, tokens.subspan(index * page_size, page_size))) return;
    for (int group = 0; group < spec_.groups(); ++group) {
      // If another page has the tokens already, that one stays the published one.
      const PageId page = table.groups_[group].pages[index];
      if (page == kNoPage || tree_.page(table.prefix_, group) != kNoPage) continue;
      tree_.fill(table.prefix_, group, page);
      places_[page] = {table.prefix_, group};
    }
    if ((index + 1) * spec_.page_size() == table.snapshot_position_) publish_snapshot(table);
  }
}

void CacheManager::thin_snapshots(PageTable& table, const Range& positions) {
  auto& saved = table.saved_;
  const auto first =
      std::ranges::lower_bound(saved, positions.first, {}, &PageTable::Saved::position);
  auto last = std::ranges::lower_bound(saved, positions.end(), {}, &PageTable::Saved::position);
  if (last - first < 2) return;
  for (const PageTable::Saved& earlier : std::span(first, --last)) drop_snapshot(earlier.prefix);
  saved.erase(first, last);
}

void CacheManager::slide(PageTable& table, int position) {
  for (int group = 0; group < spec_.groups(); ++group) {
    auto& [pages, first] = table.groups_[group];
    for (const int end = spec_.first_page(group, position); first < end; ++first) {
      give_back(pages[first]);
    }
  }
}

void CacheManager::release(PageTable& table) {
  give_back(table.state_);
  give_back(table.snapshot_);
  // The pages are of no use without these, so they start to age together.
  for (const PageTable::Saved& saved : table.saved_ | std::views::reverse) {
    std::vector<PageId> pages = hold_snapshot(saved.prefix);
    give_back(pages);
  }
  std::size_t length = 0;
  for (const PageTable::Group& group : table.groups_) length = std::max(length, group.pages.size());
  // The tail goes first and so is evicted first: it is of no use without what precedes it.
  while (length-- > 0) {
    for (auto& [pages, first] : table.groups_) {
      if (length < pages.size() && pages[length] != kNoPage) give_back(pages[length]);
    }
  }
  tree_.let_go(table.prefix_);
  table = {};
}

PageId CacheManager::allocate() {
  if (pool_.free_pages() == 0 && pool_.cached_pages() > 0) evict();
  return pool_.allocate();
}

std::vector<PageId> CacheManager::allocate_state() {
  std::vector<PageId> pages(spec_.state().pages);
  for (PageId& page : pages) page = allocate();
  return pages;
}

void CacheManager::evict() {
  PageId page = pool_.oldest();
  const auto [prefix, group] = std::exchange(places_[page], {});
  if (group == Place::kSnapshot) return drop_snapshot(prefix);
  pool_.share(page);
  give_back(page);
  tree_.vacate(prefix, group);
}

void CacheManager::give_back(PageId& page) {
  pool_.release(page, /*is_worth_keeping=*/places_[page].prefix != kNoPrefix);
  page = kNoPage;
}

void CacheManager::give_back(std::vector<PageId>& pages) {
  for (PageId& page : pages) give_back(page);
}

std::vector<PageId> CacheManager::hold_snapshot(PrefixId prefix) {
  const auto snapshot = snapshots_.find(prefix);
  if (snapshot == snapshots_.end()) return {};
  for (const PageId page : snapshot->second.pages) pool_.share(page);
  return snapshot->second.pages;
}

void CacheManager::publish_snapshot(PageTable& table) {
  const std::vector<PageId>& pages = pinned_.emplace_back(std::exchange(table.snapshot_, {}));
  if (!snapshots_.try_emplace(table.prefix_, Snapshot{pages, step_}).second) return;
  tree_.hold(table.prefix_);
  for (const PageId page : pages) places_[page] = {table.prefix_, Place::kSnapshot};
  table.saved_.push_back({table.prefix_, table.snapshot_position_});
}

void CacheManager::drop_snapshot(PrefixId prefix) {
  std::vector<PageId> pages = hold_snapshot(prefix);
  for (const PageId page : pages) places_[page] = {};
  give_back(pages);
  if (snapshots_.erase(prefix) > 0) tree_.let_go(prefix);
}

bool CacheManager::make_room_for_prefix() {
  while (tree_.is_full() && pool_.cached_pages() > 0) evict();
  return !tree_.is_full();
}

bool CacheManager::extend_prefix(PageTable& table, std::string_view scope,
                                 std::span<const TokenId> tokens) {
  const auto move_to = [&](PrefixId known, const auto& add) {
    if (known != kNoPrefix) {
      tree_.hold(known);
    } else if (!make_room_for_prefix()) {
      return false;
    }
    tree_.let_go(std::exchange(table.prefix_, known != kNoPrefix ? known : add()));
    return true;
  };
  return (table.prefix_ != kNoPrefix ||
          move_to(tree_.find_root(scope), [&] { return tree_.add_root(scope); })) &&
         move_to(tree_.find(table.prefix_, tokens),
                 [&] { return tree_.add(table.prefix_, tokens); });
}

}  // namespace sailfin
