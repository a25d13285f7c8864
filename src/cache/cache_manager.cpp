#include "cache/cache_manager.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <ranges>
#include <utility>

#include "core/math.h"

namespace sailfin {
namespace {

/// What is left of the memory of a large admission after each later one.
constexpr double kKeptOfLargest = 0.99;

/// A cached window is found through all the prefixes before it, which have lost their pages.
int most_prefixes(const CacheSpec& spec, std::int64_t pages, int max_length) {
  constexpr std::int64_t kPrefixesPerPage = 16;
  constexpr std::int64_t kAffordable = 1 << 20;
  const std::int64_t longest_chain = max_length / spec.page_size() + 1;
  const std::int64_t ample = std::min(kPrefixesPerPage * pages + 2 * longest_chain, kAffordable);
  return static_cast<int>(std::max(ample, pages + pages / 4 + longest_chain));
}

/// Routers know one page for some tokens. A group that keeps them all says the most about a hit.
int group_for_routers(const CacheSpec& spec) {
  for (int group = 0; group < spec.groups(); ++group) {
    if (spec.window(group) == 0) return group;
  }
  return 0;
}

}  // namespace

CacheManager::CacheManager(CacheSpec spec, int blocks, int max_length, bool caches_prefixes,
                           int host_pages)
    : spec_(std::move(spec)),
      caches_prefixes_(caches_prefixes),
      tree_(most_prefixes(spec_, std::int64_t{blocks} * spec_.groups() + host_pages, max_length),
            spec_.page_size()),
      journal_(tree_, group_for_routers(spec_), spec_.window(group_for_routers(spec_))),
      device_(tree_, spec_.groups(), blocks * spec_.groups()),
      host_(tree_, device_, spec_.groups(), host_pages) {
  device_.extend_to(pool().capacity());
  device_.report_to(journal_, CacheChanges::Tier::kDevice);
  host_.pages().report_to(journal_, CacheChanges::Tier::kHost);
}

template <typename Visit>
void CacheManager::for_each_place(const Hit& hit, const Visit& visit) const {
  const int found = static_cast<int>(hit.prefixes.size());
  if (found > 0 && spec_.has_state())
    visit(Place{hit.prefixes.back(), Place::kSnapshot}, found - 1);
  std::array<int, CacheSpec::kMostGroups> first = {};
  for (int group = 0; group < spec_.groups(); ++group) {
    first.at(group) = spec_.first_page(group, found * spec_.page_size());
  }
  for (int index = found - 1; index >= 0; --index) {
    for (int group = 0; group < spec_.groups(); ++group) {
      if (index >= first.at(group)) visit(Place{hit.prefixes[index], group}, index);
    }
  }
}

void CacheManager::start_step() {
  for (std::vector<PageId>& pages : pinned_) give_back(pages);
  pinned_.clear();
  early_.clear();
}

void CacheManager::write_ahead(std::int64_t growth) {
  // What is in both tiers adds nothing to the device's, so it may be only a part of the host's.
  host_.write_ahead(std::min<std::int64_t>(static_cast<std::int64_t>(largest_admission_) + growth,
                                           host_.pages().pool().page_count() / 2));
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
      if (!is_cached({prefix, group})) unbroken_from.at(group) = pages;
      is_served = is_served &&
                  unbroken_from.at(group) <= spec_.first_page(group, pages * spec_.page_size());
    }
    if (!is_served) continue;
    hit.shared_pages = pages;
    if (spec_.has_state()) {
      if (!is_cached({prefix, Place::kSnapshot})) continue;
      hit.is_early = std::ranges::count(early_, prefix) > 0;
    }
    served = matched_.size();
  }
  hit.prefixes = std::span(matched_).first(served);
  return hit;
}

std::int64_t CacheManager::pages_to_admit(const Hit& hit, int length) const {
  const auto is_held = [&](const Place& place) {
    const std::span pages = device_.find(place);
    return !pages.empty() && pool().holders(pages.front()) > 0;
  };
  std::int64_t pages = spec_.pages_for(length);
  for (int group = 0; group < spec_.groups(); ++group) {
    // A shared page that the window leaves does not become available in return.
    for (int index = spec_.first_page(group, length - 1); index < std::ssize(hit.prefixes);
         ++index) {
      if (is_held({hit.prefixes[index], group})) --pages;
    }
  }
  if (!hit.prefixes.empty() && !is_held({hit.prefixes.back(), Place::kSnapshot})) {
    pages += spec_.state().pages;
  }
  return pages;
}

bool CacheManager::save_for(const Hit& hit, int length, int reserve) {
  if (!host_.is_on()) return true;
  // Or the hit's own pages might be saved, or give way to those that are.
  for_each_place(hit, [&](const Place& place, int /*index*/) {
    for (CacheTier* tier : {&device_, &host_.pages()}) tier->hold(tier->find(place));
  });
  const bool has_room = host_.make_spare(pages_to_admit(hit, length) + reserve);
  for_each_place(hit, [&](const Place& place, int /*index*/) {
    for (CacheTier* tier : {&device_, &host_.pages()}) tier->give_back(tier->find(place));
  });
  return has_room;
}

bool CacheManager::save_for(const PageTable& table, int end, int reserve) {
  std::int64_t wanted = 0;
  for (const PageTable::Group& group : table.groups_) {
    wanted += std::max<std::int64_t>(ceil_div(end, spec_.page_size()) - std::ssize(group.pages), 0);
  }
  return wanted == 0 || !host_.is_on() || host_.make_spare(wanted + reserve);
}

int CacheManager::admit(PageTable& table, const Hit& hit, int length) {
  const int found = static_cast<int>(hit.prefixes.size());
  const bool takes_snapshot =
      spec_.has_state() && pages_to_admit(hit, length) > pool().available_pages();
  table.groups_.resize(spec_.groups());
  table.length_ = table.published_ = found;
  if (found > 0) tree_.hold(table.prefix_ = hit.prefixes.back());
  const int available = pool().available_pages();
  const int loaded_tokens = hold_hit(table, hit);
  weigh_hit(table, hit);

  if (takes_snapshot) {
    table.state_ = std::exchange(table.source_, {});
    device_.vacate({table.prefix_, Place::kSnapshot});
  } else {
    table.state_ = device_.allocate(spec_.state().pages);
  }
  for (int group = 0; group < spec_.groups(); ++group) {
    if (spec_.window(group) > 0) continue;
    std::vector<PageId>& pages = table.groups_[group].pages;
    while (std::ssize(pages) < ceil_div(length, spec_.page_size())) {
      pages.push_back(device_.allocate());
    }
  }
  largest_admission_ =
      std::max<double>(largest_admission_ * kKeptOfLargest, available - pool().available_pages());
  return loaded_tokens;
}

std::span<const PageId> CacheManager::take_source(PageTable& table) {
  if (table.source_.empty()) return {};
  return pinned_.emplace_back(std::exchange(table.source_, {}));
}

int CacheManager::grow(PageTable& table, int end) {
  const auto is_short = [&](const PageTable::Group& group) {
    return std::ssize(group.pages) == table.length_;
  };
  for (; std::int64_t{table.length_} * spec_.page_size() < end; ++table.length_) {
    if (std::ranges::count_if(table.groups_, is_short) > pool().available_pages()) {
      return table.length_ * spec_.page_size();
    }
    for (PageTable::Group& group : table.groups_) {
      if (is_short(group)) group.pages.push_back(device_.allocate());
    }
  }
  return end;
}

bool CacheManager::begin_snapshot(PageTable& table, int position, int reserve) {
  if (pool().available_pages() < spec_.state().pages + reserve) return false;
  table.snapshot_ = device_.allocate(spec_.state().pages);
  table.snapshot_position_ = position;
  return true;
}

void CacheManager::publish(PageTable& table, std::string_view scope,
                           std::span<const TokenId> tokens) {
  if (!caches_prefixes_) return;
  const std::size_t page_size = spec_.page_size();
  for (int& index = table.published_; (index + 1) * page_size <= tokens.size(); ++index) {
    if (!extend_prefix(table, scope, tokens.subspan(index * page_size, page_size))) return;
    if (table.is_favoured_) tree_.marks(table.prefix_).is_favoured = true;
    for (int group = 0; group < spec_.groups(); ++group) {
      // If another page has the tokens already, that one stays the published one.
      const PageId page = table.groups_[group].pages[index];
      const Place place = {table.prefix_, group};
      if (page != kNoPage && device_.find(place).empty()) device_.fill(place, {&page, 1});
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
  for (const PageTable::Saved& earlier : std::span(first, --last)) {
    device_.vacate({earlier.prefix, Place::kSnapshot});
    host_.pages().vacate({earlier.prefix, Place::kSnapshot});
  }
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

void CacheManager::release(PageTable& table, int prompt_end) {
  if (const int pages = prompt_end / spec_.page_size(); pages > 0 && pages <= table.published_) {
    conversations_.end_turn(table.prefix_, table.published_ - pages, table.is_first_turn_);
  }
  give_back(table.state_);
  give_back(table.source_);
  give_back(table.snapshot_);
  // The pages are of no use without these, so they start to age together.
  for (const PageTable::Saved& saved : table.saved_ | std::views::reverse) {
    device_.refresh({saved.prefix, Place::kSnapshot});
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

Parcel CacheManager::pack(std::string_view scope, std::span<const TokenId> tokens) {
  const Hit hit = match(scope, tokens);
  CacheTier& host = host_.pages();
  // First, so that no save evicts them.
  std::vector<PageId> kept;
  int missing = 0;
  for_each_place(hit, [&](const Place& place, int /*index*/) {
    const std::span pages = host.find(place);
    kept.insert(kept.end(), pages.begin(), pages.end());
    if (pages.empty()) missing += pages_of(place);
  });
  host.hold(kept);
  Parcel parcel;
  if (missing <= host.pool().available_pages()) {
    parcel.length = static_cast<int>(hit.prefixes.size());
    for_each_place(hit, [&](const Place& place, int index) {
      add_labels(place, index, parcel.labels);
      std::vector<PageId> pages(host.find(place).begin(), host.find(place).end());
      if (pages.empty()) {
        // A page is published before it is written, perhaps by a step that is still in flight.
        host_.note_use(device_.find(place));
        pages = host_.save(place);
      }
      host.hold(pages);
      parcel.pages.insert(parcel.pages.end(), pages.begin(), pages.end());
    });
  }
  host.give_back(kept);
  return parcel;
}

void CacheManager::pack_ahead(const PageTable& table, int first_page) {
  CacheTier& host = host_.pages();
  PrefixId prefix = table.prefix_;
  for (int index = table.published_ - 1; index >= first_page; --index) {
    for (int group = 0; group < spec_.groups(); ++group) {
      const Place place = {prefix, group};
      // Most pages of a window will have left it by the prompt's end.
      if (spec_.window(group) > 0 || device_.find(place).empty() || !host.find(place).empty()) {
        continue;
      }
      if (host.pool().available_pages() == 0) return;
      host_.note_use(device_.find(place));
      host_.save(place);
    }
    prefix = tree_.parent(prefix);
  }
}

Parcel CacheManager::expect(std::string_view scope, std::span<const TokenId> tokens) {
  const int length = static_cast<int>(tokens.size()) / spec_.page_size();
  const Hit hit = match(scope, tokens);
  if (std::ssize(hit.prefixes) == length) return {.length = length};
  const int first = std::min(hit.shared_pages, length - 1);
  std::vector<Parcel::Label> labels;
  const std::vector<PrefixId> unknown(length, kNoPrefix);
  for_each_place({.prefixes = unknown}, [&](const Place& place, int index) {
    if (index >= first) add_labels(place, index, labels);
  });
  const int missing = static_cast<int>(labels.size());

  // What it has must not give way to what continues it.
  CacheTier& host = host_.pages();
  std::vector<PageId> kept;
  for_each_place({.prefixes = std::span(matched_).first(first)},
                 [&](const Place& place, int /*index*/) {
                   std::ranges::copy(host.find(place), std::back_inserter(kept));
                 });
  host.hold(kept);
  Parcel parcel;
  if (missing <= host.pool().available_pages()) {
    parcel = {length, host.allocate(missing), std::move(labels)};
  }
  host.give_back(kept);
  return parcel;
}

void CacheManager::unpack(const Parcel& parcel, std::string_view scope,
                          std::span<const TokenId> tokens) {
  const std::size_t page_size = spec_.page_size();
  PageTable table;
  std::vector<PrefixId> prefixes;
  while (std::ssize(prefixes) < parcel.length &&
         extend_prefix(table, scope, tokens.subspan(prefixes.size() * page_size, page_size))) {
    prefixes.push_back(table.prefix_);
  }
  if (std::ssize(prefixes) == parcel.length) {
    std::span<const PageId> rest = parcel.pages;
    for_each_place({.prefixes = prefixes}, [&](const Place& place, int /*index*/) {
      if (rest.empty()) return;
      if (!is_cached(place)) host_.pages().fill(place, rest.first(pages_of(place)));
      rest = rest.subspan(pages_of(place));
    });
  }
  tree_.let_go(table.prefix_);
}

int CacheManager::pages_of(const Place& place) const {
  return place.group == Place::kSnapshot ? spec_.state().pages : 1;
}

void CacheManager::add_labels(const Place& place, int index,
                              std::vector<Parcel::Label>& labels) const {
  if (place.group != Place::kSnapshot) return labels.push_back({place.group, index});
  for (int page = 0; page < pages_of(place); ++page) labels.push_back({Parcel::kState, page});
}

bool CacheManager::is_cached(const Place& place) const {
  return !device_.find(place).empty() || !host_.pages().find(place).empty();
}

int CacheManager::hold_hit(PageTable& table, const Hit& hit) {
  // First, so that no load evicts them.
  for_each_place(hit,
                 [&](const Place& place, int /*index*/) { device_.hold(device_.find(place)); });
  int served_by_device = table.length_;
  for_each_place(hit, [&](const Place& place, int index) {
    if (device_.find(place).empty()) {
      host_.load(place);
      device_.hold(device_.find(place));
      // A snapshot or a window stands for all that comes before it.
      const bool is_whole = place.group != Place::kSnapshot && spec_.window(place.group) == 0;
      served_by_device = std::min(served_by_device, is_whole ? index : 0);
    }
    table.arrival_ = std::max(table.arrival_, host_.arrival_of(device_.find(place)));
  });

  for (int group = 0; group < spec_.groups(); ++group) {
    auto& [pages, first] = table.groups_[group];
    first = spec_.first_page(group, table.length_ * spec_.page_size());
    pages.assign(first, kNoPage);
    for (const PrefixId prefix : hit.prefixes.subspan(first)) {
      pages.push_back(device_.find({prefix, group}).front());
    }
  }
  const std::span source = device_.find({table.prefix_, Place::kSnapshot});
  table.source_.assign(source.begin(), source.end());
  return (table.length_ - served_by_device) * spec_.page_size();
}

void CacheManager::weigh_hit(PageTable& table, const Hit& hit) {
  const std::vector<PrefixId> superseded = conversations_.begin_turn(hit.prefixes);
  table.is_first_turn_ = superseded.empty();
  table.is_favoured_ = !table.is_first_turn_ || conversations_.first_turns_return();
  if (table.is_favoured_) {
    for (const PrefixId prefix : hit.prefixes) tree_.marks(prefix).is_favoured = true;
  }
  if (!spec_.has_state()) return;
  if (hit.shared_pages > 0 && table.is_first_turn_) {
    tree_.marks(matched_[hit.shared_pages - 1]).is_shared = true;
  }
  // Each turn leaves snapshots that are far larger than its new pages.
  for (const PrefixId prefix : superseded) {
    if (prefix == table.prefix_ || tree_.marks(prefix).is_shared) continue;
    device_.demote({prefix, Place::kSnapshot});
    host_.pages().demote({prefix, Place::kSnapshot});
  }
}

void CacheManager::give_back(PageId& page) {
  host_.note_use({&page, 1});
  device_.give_back({&page, 1});
  page = kNoPage;
}

void CacheManager::give_back(std::vector<PageId>& pages) {
  for (PageId& page : pages) give_back(page);
}

void CacheManager::publish_snapshot(PageTable& table) {
  const std::vector<PageId>& pages = pinned_.emplace_back(std::exchange(table.snapshot_, {}));
  const Place place = {table.prefix_, Place::kSnapshot};
  if (!device_.find(place).empty()) return;
  device_.fill(place, pages);
  early_.push_back(table.prefix_);
  table.saved_.push_back({table.prefix_, table.snapshot_position_});
}

bool CacheManager::make_room_for_prefix() {
  for (CacheTier* tier : {&host_.pages(), &device_}) {
    while (tree_.is_full() && tier->pool().cached_pages() > 0) tier->evict();
  }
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
    if (known == kNoPrefix) journal_.note_prefix(table.prefix_);
    return true;
  };
  return (table.prefix_ != kNoPrefix ||
          move_to(tree_.find_root(scope), [&] { return tree_.add_root(scope); })) &&
         move_to(tree_.find(table.prefix_, tokens),
                 [&] { return tree_.add(table.prefix_, tokens); });
}

}  // namespace sailfin
