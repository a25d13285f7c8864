#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "cache/cache_spec.h"
#include "cache/page_pool.h"
#include "cache/prefix_tree.h"

namespace sailfin {

/// The pages that one sequence holds. Only the CacheManager changes it.
class PageTable {
 public:
  /// Zero while it is empty.
  int groups() const { return static_cast<int>(groups_.size()); }
  /// From the sequence's start, with kNoPage for those that have left the group's window.
  std::span<const PageId> pages(int group) const { return groups_[group].pages; }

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
};

/// Matches, grows, publishes and releases the pages of sequences, for all groups of a CacheSpec.
class CacheManager {
 public:
  /// The longest cached start of some tokens that every group can serve. It holds until the
  /// manager changes or matches again.
  struct Hit {
    /// One for each page.
    std::span<const PrefixId> prefixes;
  };

  /// No sequence is longer than `max_length`, and the blocks must be enough for one that is.
  CacheManager(CacheSpec spec, int blocks, int max_length, bool caches_prefixes);

  const CacheSpec& spec() const { return spec_; }
  const PagePool& pool() const { return pool_; }
  const PrefixTree& tree() const { return tree_; }

  Hit match(std::string_view scope, std::span<const TokenId> tokens);
  /// How many available pages a sequence takes, from a hit until it has `length` tokens.
  std::int64_t pages_to_admit(const Hit& hit, int length) const;
  /// Fills an empty table, given that so many are available. Groups that keep all tokens get their
  /// pages for `length` at once: two half-computed prompts could starve each other.
  void admit(PageTable& table, const Hit& hit, int length);

  /// Finds pages for as many of the positions before `end` as it can, and says where those end.
  int grow(PageTable& table, int end);
  /// Lets others find the full pages of `tokens`, which the table has or will have computed.
  void publish(PageTable& table, std::string_view scope, std::span<const TokenId> tokens);
  /// Gives back the pages that no token from `position` on reads.
  void slide(PageTable& table, int position);
  /// Leaves the table empty.
  void release(PageTable& table);

 private:
  struct Place {
    PrefixId prefix = kNoPrefix;
    int group = 0;
  };

  PageId allocate();
  void evict();
  void give_back(PageId& page);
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
};

}  // namespace sailfin
