#include "cache/host_tier.h"

#include <algorithm>

namespace sailfin {

std::vector<PageMove> TransferQueue::issue(std::int64_t retired_steps) {
  std::vector<PageMove> moves;
  for (; issued_ < end() && entries_[issued_ - first_].after_steps <= retired_steps; ++issued_) {
    moves.push_back(entries_[issued_ - first_].move);
  }
  return moves;
}

bool TransferQueue::pop(std::int64_t done, Place& place, std::vector<PageId>& device,
                        std::vector<PageId>& host) {
  if (entries_.empty() || first_ + entries_.front().pages > done) return false;
  place = entries_.front().place;
  device.clear();
  host.clear();
  for (int left = entries_.front().pages; left > 0; --left, ++first_) {
    device.push_back(entries_.front().move.device);
    host.push_back(entries_.front().move.host);
    entries_.pop_front();
  }
  return true;
}

HostTier::HostTier(PrefixTree& tree, CacheTier& device, int groups, int capacity)
    : tree_(tree),
      device_(device),
      pages_(tree, groups, capacity),
      device_pages_(capacity > 0 ? device.pool().capacity() : 0) {}

void HostTier::note_use(std::span<const PageId> pages) {
  if (!is_on()) return;
  for (const PageId page : pages) device_pages_[page].steps = steps_;
}

void HostTier::write_ahead(std::int64_t spare_pages) {
  const PagePool& pool = device_.pool();
  while (pool.spare_pages() + std::ssize(saves_.entries()) < spare_pages &&
         pool.spare_pages() < pool.available_pages()) {
    const Place place = device_.place_of(pool.least_valued());
    if (!pages_.find(place).empty()) {
      pages_.refresh(place);
      device_.demote(place);
      continue;
    }
    if (pages_.pool().available_pages() < std::ssize(device_.find(place))) return;
    save(place);
  }
}

std::vector<PageId> HostTier::save(const Place& place) {
  const std::span source = device_.find(place);
  device_.hold(source);
  tree_.hold(place.prefix);
  std::vector<PageId> target = pages_.allocate(static_cast<int>(source.size()));
  push(saves_, place, source, target);
  return target;
}

void HostTier::load(const Place& place) {
  const std::span source = pages_.find(place);
  pages_.hold(source);
  const std::vector<PageId> target = device_.allocate(static_cast<int>(source.size()));
  // At once, so that another request for it waits for this copy and makes none of its own.
  device_.fill(place, target);
  push(loads_, place, target, source);
  for (const PageId page : target) device_pages_[page].arrival = loads_.end();
}

std::int64_t HostTier::arrival_of(std::span<const PageId> pages) const {
  return pages.empty() || !is_on() ? 0 : device_pages_[pages.front()].arrival;
}

Transfers HostTier::take_transfers(int steps_in_flight) {
  const std::int64_t retired = steps_ - steps_in_flight;
  return {.saves = saves_.issue(retired), .loads = loads_.issue(retired)};
}

void HostTier::advance(const TransferProgress& progress) {
  pages_.extend_to(progress.pinned);
  Place place;
  std::vector<PageId> device;
  std::vector<PageId> host;
  while (saves_.pop(progress.saved, place, device, host)) {
    if (pages_.find(place).empty()) pages_.fill(place, host);
    pages_.give_back(host);
    device_.give_back(device, /*is_expendable=*/true);
    tree_.let_go(place.prefix);
  }
  while (loads_.pop(progress.loaded, place, device, host)) {
    pages_.give_back(host);
    device_.give_back(device);
  }
}

void HostTier::push(TransferQueue& queue, const Place& place, std::span<const PageId> device,
                    std::span<const PageId> host) {
  for (std::size_t index = 0; index < device.size(); ++index) {
    queue.push({.move = {device[index], host[index]},
                .place = place,
                .pages = static_cast<int>(device.size()),
                .after_steps = device_pages_[device[index]].steps});
  }
}

}  // namespace sailfin
