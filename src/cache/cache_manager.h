#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cache/cache_spec.h"
#include "cache/conversations.h"
#include "cache/host_tier.h"
#include "cache/parcel.h"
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
  /// Those of the snapshot that its state starts from, until CacheManager::take_source().
  std::span<const PageId> source() const { return source_; }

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
  bool is_first_turn_ = false;
  /// Whether a next turn is likely.
  bool is_favoured_ = false;
  /// As HostTier::arrival_of().
  std::int64_t arrival_ = 0;

  /// A snapshot that the table has published, and that may have been evicted since.
  struct Saved {
    PrefixId prefix = kNoPrefix;
    int position = 0;
  };

  std::vector<PageId> state_;
  std::vector<PageId> source_;
  std::vector<PageId> snapshot_;
  int snapshot_position_ = 0;
  /// By rising position.
  std::vector<Saved> saved_;
};

/// Matches, grows, publishes and releases the pages of sequences, for all groups of a CacheSpec.
///
/// If there is a recurrent state, a hit also needs a snapshot of it at its very end. Snapshots are
/// cached and evicted like other pages, but only as a whole. Any part of a hit may be in the host
/// tier.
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
  CacheManager(CacheSpec spec, int blocks, int max_length, bool caches_prefixes,
               int host_pages = 0);
  CacheManager(const CacheManager&) = delete;
  CacheManager& operator=(const CacheManager&) = delete;

  const CacheSpec& spec() const { return spec_; }
  const PagePool& pool() const { return device_.pool(); }
  const HostTier& host() const { return host_; }
  HostTier& host() { return host_; }
  const PrefixTree& tree() const { return tree_; }
  CacheJournal& journal() { return journal_; }
  /// The snapshots that are held until the next step.
  std::span<const std::vector<PageId>> pinned() const { return pinned_; }

  /// Lets go of the snapshots that the step before reads or writes. The spans of one step run side
  /// by side, so their pages could not go to another of them.
  void start_step();
  /// Has the host tier save what the next admissions, and `growth` more pages, are likely to evict.
  void write_ahead(std::int64_t growth);

  Hit match(std::string_view scope, std::span<const TokenId> tokens);
  /// How many available pages a sequence takes, from a hit until it has `length` tokens.
  std::int64_t pages_to_admit(const Hit& hit, int length) const;
  /// False if taking those and `reserve` more would evict what the host tier is now saving.
  bool save_for(const Hit& hit, int length, int reserve);
  /// The same for what grow() would take up to `end`: a window gets its pages only as it moves.
  bool save_for(const PageTable& table, int end, int reserve);
  /// Fills an empty table, given that so many are available. Groups that keep all tokens get their
  /// pages for `length` at once: two half-computed prompts could starve each other. A table that is
  /// alone in the pool always fits: if need be, it takes the hit's snapshot for its own state.
  ///
  /// Gives how many of the hit's tokens it owes to the host tier.
  int admit(PageTable& table, const Hit& hit, int length);
  /// No step may use a table until then.
  bool has_arrived(const PageTable& table) const { return table.arrival_ <= host_.loads().first(); }
  /// For the table's first step. The pages stay where they are until the next one.
  std::span<const PageId> take_source(PageTable& table);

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
  /// Leaves the table empty. If its request has ended, a next turn would repeat `prompt_end`
  /// tokens.
  void release(PageTable& table, int prompt_end = 0);

  // Between servers. A parcel holds nothing on the device, so it keeps no sequence waiting.
  /// The hit of `tokens`, or nothing if the host tier has no room for it. Its pages have their
  /// content once the saves so far have ended.
  Parcel pack(std::string_view scope, std::span<const TokenId> tokens);
  /// Starts to save what the table has published from that page on, so that pack() finds it done.
  /// Every step that writes those pages must have been scheduled.
  void pack_ahead(const PageTable& table, int first_page);
  /// Room for what this cache lacks of the full pages of `tokens`, or nothing if there is none.
  Parcel expect(std::string_view scope, std::span<const TokenId> tokens);
  /// Lets sequences find what has been written to an expected parcel. It must still be dropped.
  void unpack(const Parcel& parcel, std::string_view scope, std::span<const TokenId> tokens);
  void drop(const Parcel& parcel) { host_.pages().give_back(parcel.pages); }

 private:
  /// In the order in which they are best evicted: the snapshot, and then from the tail. `visit`
  /// also gets the index of the place's prefix.
  template <typename Visit>
  void for_each_place(const Hit& hit, const Visit& visit) const;
  int pages_of(const Place& place) const;
  void add_labels(const Place& place, int index, std::vector<Parcel::Label>& labels) const;
  bool is_cached(const Place& place) const;
  /// Holds the hit's pages on the device, and gives the tokens that it owes to the host tier.
  int hold_hit(PageTable& table, const Hit& hit);
  void weigh_hit(PageTable& table, const Hit& hit);
  void give_back(PageId& page);
  void give_back(std::vector<PageId>& pages);
  void publish_snapshot(PageTable& table);
  /// Evicts pages until the tree has room. False if running sequences fill it.
  bool make_room_for_prefix();
  bool extend_prefix(PageTable& table, std::string_view scope, std::span<const TokenId> tokens);

  CacheSpec spec_;
  bool caches_prefixes_;
  PrefixTree tree_;
  CacheJournal journal_;
  CacheTier device_;
  HostTier host_;
  Conversations conversations_{tree_};
  std::vector<PrefixId> matched_;
  std::vector<std::vector<PageId>> pinned_;
  /// The prefixes whose snapshots the step that is being scheduled writes.
  std::vector<PrefixId> early_;
  /// The most pages that a recent admission took.
  double largest_admission_ = 0;
};

}  // namespace sailfin
