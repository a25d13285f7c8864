#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "cache/cache_tier.h"
#include "cache/transfers.h"

namespace sailfin {

/// The copies of one direction, from when they are decided until all ranks have made them.
class TransferQueue {
 public:
  struct Entry {
    PageMove move;
    Place place;
    /// How many adjacent entries the place has.
    int pages = 0;
    /// So many steps must have retired before it starts.
    std::int64_t after_steps = 0;
  };

  const std::deque<Entry>& entries() const { return entries_; }
  /// How many pages have ever been pushed, and how many of them have been popped.
  std::int64_t end() const { return first_ + std::ssize(entries_); }
  std::int64_t first() const { return first_; }

  void push(const Entry& entry) { entries_.push_back(entry); }
  /// Gives those that may start now, and have not been given before.
  std::vector<PageMove> issue(std::int64_t retired_steps);
  /// Takes off the first place if its pages are all among the first `done`, or gives false.
  bool pop(std::int64_t done, Place& place, std::vector<PageId>& device, std::vector<PageId>& host);

 private:
  std::deque<Entry> entries_;
  std::int64_t first_ = 0;
  std::int64_t issued_ = 0;
};

/// A second tier for what the device's evicts. A transfer holds its pages in both until it ends,
/// whatever becomes of the sequence that caused it.
///
/// Pages are saved shortly before their eviction, not when they are computed, so that a tier that
/// is smaller than the device's still adds to it. A page that came back keeps its copy.
class HostTier {
 public:
  /// The references must outlive it. It has no pages until the ranks have pinned some.
  HostTier(PrefixTree& tree, CacheTier& device, int groups, int capacity);

  CacheTier& pages() { return pages_; }
  const CacheTier& pages() const { return pages_; }
  const TransferQueue& saves() const { return saves_; }
  const TransferQueue& loads() const { return loads_; }
  bool is_on() const { return pages_.pool().capacity() > 0; }
  bool is_saving() const { return !saves_.entries().empty(); }
  bool is_busy() const { return is_saving() || !loads_.entries().empty(); }

  /// A step that has rows has been scheduled.
  void count_step() { ++steps_; }
  /// Any step so far may use these pages of the device, though they are given back.
  void note_use(std::span<const PageId> pages);

  /// Saves the device's least valued pages, until so many of its pages are spare or will be.
  void write_ahead(std::int64_t spare_pages);
  /// The same. False if so many are not spare yet, and waiting may give more.
  bool make_spare(std::int64_t pages) {
    write_ahead(pages);
    return device_.pool().spare_pages() >= pages || !is_saving();
  }
  /// Copies a filled place of the device to pages of this tier, which must be available.
  std::vector<PageId> save(const Place& place);
  /// Fills a place of the device from this tier, with pages that the device must have available.
  void load(const Place& place);
  /// What TransferQueue::first() of the loads must reach before a step may read these pages.
  std::int64_t arrival_of(std::span<const PageId> pages) const;

  Transfers take_transfers(int steps_in_flight);
  void advance(const TransferProgress& progress);

 private:
  struct DevicePage {
    /// The steps that may use it, counted from the first.
    std::int64_t steps = 0;
    std::int64_t arrival = 0;
  };

  void push(TransferQueue& queue, const Place& place, std::span<const PageId> device,
            std::span<const PageId> host);

  PrefixTree& tree_;
  CacheTier& device_;
  CacheTier pages_;
  /// Empty if the tier is off.
  std::vector<DevicePage> device_pages_;
  TransferQueue saves_;
  TransferQueue loads_;
  std::int64_t steps_ = 0;
};

}  // namespace sailfin
