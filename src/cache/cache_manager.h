#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cache/cache_spec.h"
#include "cache/page_pool.h"
#include "cache/prefix_tree.h"
#include "core/range.h"

namespace sailfin {

/// The pages that one sequence holds. Only the CacheManager changes it.
class PageTable {
 public:
  /// Zero while it is empty.
  int groups() const { return static_cast<int>(groups_.size()); }
  /// From the sequence's start, with kNoPage for those that have left the group's window.
  std::span<const PageId> pages(int group) const { return groups_[group].pages; }
  /// Those of its recurrent state, which nobody else ever reads.
  std::span<const PageId> state() const { return state_; }
  /// Those of the snapshot that it has begun, until that is published.
  std::span<const PageId> snapshot() const { return snapshot_; }

 private:
  friend class CacheManager;

  struct Group {
    std::vector<PageId> pages;
    /// The first that is held.
    int first = 0;
  };

  std::vector<Group> groups_;
  /// The pages that every group has reached.
  int length_ = 0;
  int published_ = 0;
  /// That of the published pages, which the table holds.
  PrefixId prefix_ = kNoPrefix;

  /// A snapshot that the table has published, and that may have been evicted since.
  struct Saved {
    PrefixId prefix = kNoPrefix;
    int position = 0;
  };

  std::vector<PageId> state_;
  std::vector<PageId> snapshot_;
  int snapshot_position_ = 0;
  /// By rising position.
  std::vector<Saved> saved_;
};

/// Matches, grows, publishes and releases the pages of sequences, for all groups of a CacheSpec.
///
/// If there is a recurrent state, a hit also needs a snapshot of it at its very end. Snapshots are
/// cached and evicted like other pages, but only as a whole.
class CacheManager {
 public:
  /// The longest cached start of some tokens that every group can serve. It holds until the
  /// manager changes or matches again.
  struct Hit {
    /// One for each page.
    std::span<const PrefixId> prefixes;
    /// The pages that would be served if snapshots were not needed.
    int shared_pages = 0;
    /// Whether the step that is being scheduled writes its snapshot, and so cannot read it.
    bool is_early = false;
  };

  /// No sequence is longer than `max_length`, and the blocks must be enough for one that is.
  CacheManager(CacheSpec spec, int blocks, int max_length, bool caches_prefixes);

  const CacheSpec& spec() const { return spec_; }
  const PagePool& pool() const { return pool_; }
  const PrefixTree& tree() const { return tree_; }
  /// The snapshots that are held until the next step.
  std::span<const std::vector<PageId>> pinned() const { return pinned_; }

  /// Lets go of the snapshots that the step before reads or writes. The spans of one step run side
  /// by side, so their pages could not go to another of them.
  void start_step();

  Hit match(std::string_view scope, std::span<const TokenId> tokens);
  /// How many available pages a sequence takes, from a hit until it has `length` tokens.
  std::int64_t pages_to_admit(const Hit& hit, int length) const;
  /// Fills an empty table, given that so many are available. Groups that keep all tokens get their
  /// pages for `length` at once: two half-computed prompts could starve each other.
  ///
  /// Gives the snapshot that its state starts from, until the next step. A table that is alone in
  /// the pool always fits: if need be, it takes that snapshot for its own state.
  std::span<const PageId> admit(PageTable& table, const Hit& hit, int length);

  /// Finds pages for as many of the positions before `end` as it can, and says where those end.
  int grow(PageTable& table, int end);
  /// Gives the table pages for a snapshot at the end of a page that it has not computed, unless
  /// that would leave fewer than `reserve` available. They stay where they are until the next step.
  bool begin_snapshot(PageTable& table, int position, int reserve);
  /// Lets others find the full pages of `tokens`, which the table has or will have computed, and
  /// the snapshot among them.
  void publish(PageTable& table, std::string_view scope, std::span<const TokenId> tokens);
  /// Of the snapshots that the table has published within `positions`, drops all but the last.
  void thin_snapshots(PageTable& table, const Range& positions);
  /// Gives back the pages that no token from `position` on reads.
  void slide(PageTable& table, int position);
  /// Leaves the table empty.
  void release(PageTable& table);

 private:
  struct Place {
    static constexpr int kSnapshot = -1;

    PrefixId prefix = kNoPrefix;
    int group = 0;
  };

  struct Snapshot {
    std::vector<PageId> pages;
    /// The step that had been scheduled last when it was published.
    std::int64_t step = 0;
  };

  PageId allocate();
  std::vector<PageId> allocate_state();
  void evict();
  void give_back(PageId& page);
  void give_back(std::vector<PageId>& pages);
  /// Gives the pages of the prefix's snapshot, which may have none, with one more holder.
  std::vector<PageId> hold_snapshot(PrefixId prefix);
  void publish_snapshot(PageTable& table);
  /// Its pages are free once nobody holds them.
  void drop_snapshot(PrefixId prefix);
  /// Evicts pages until the tree has room. False if running sequences fill it.
  bool make_room_for_prefix();
  bool extend_prefix(PageTable& table, std::string_view scope, std::span<const TokenId> tokens);

  CacheSpec spec_;
  bool caches_prefixes_;
  PagePool pool_;
  PrefixTree tree_;
  /// Where each page is published, if it is.
  std::vector<Place> places_;
  std::vector<PrefixId> matched_;
  /// Each holds its prefix.
  std::unordered_map<PrefixId, Snapshot> snapshots_;
  std::vector<std::vector<PageId>> pinned_;
  std::int64_t step_ = 0;
};

}  // namespace sailfin
