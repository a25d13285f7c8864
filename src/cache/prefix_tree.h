#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/page_pool.h"
#include "sailfin/request.h"

namespace sailfin {

/// Names all the tokens from the start of a sequence to the end of one page.
using PrefixId = std::int32_t;
inline constexpr PrefixId kNoPrefix = -1;

/// Finds a prefix by the one before it and the tokens of its last page. Both are compared exactly:
/// a collision of hashes never gives one request another's cache.
///
/// A prefix has a place for a page of each group, and outlives those pages. It lasts as long as
/// anything holds it, which its children and its pages do too.
class PrefixTree {
 public:
  /// It has room for `capacity` prefixes, the empty ones included.
  PrefixTree(int capacity, int page_size, int groups);

  bool is_full() const { return size_ == capacity_; }
  int size() const { return size_; }

  // These give kNoPrefix if there is none.
  /// The empty prefix of a scope, with which no other scope shares any.
  PrefixId find_root(std::string_view scope) const;
  PrefixId find(PrefixId parent, std::span<const TokenId> tokens) const;

  // The prefix must be new, and the tree not full. The caller holds it.
  PrefixId add_root(std::string_view scope);
  PrefixId add(PrefixId parent, std::span<const TokenId> tokens);

  void hold(PrefixId prefix) { ++nodes_[prefix].holders; }
  void let_go(PrefixId prefix);

  /// kNoPage if the place is empty.
  PageId page(PrefixId prefix, int group) const { return places_[place_of(prefix, group)]; }
  /// The place must be empty.
  void fill(PrefixId prefix, int group, PageId page);
  void vacate(PrefixId prefix, int group);

 private:
  using Roots = std::map<std::string, PrefixId, std::less<>>;

  struct Node {
    PrefixId parent = kNoPrefix;
    /// In its bucket, or among the unused nodes.
    PrefixId next = kNoPrefix;
    int holders = 0;
  };

  PrefixId take_node(PrefixId parent);
  void unlink(PrefixId prefix);
  std::size_t place_of(PrefixId prefix, int group) const { return prefix * groups_ + group; }
  std::span<TokenId> tokens_of(PrefixId prefix) const;
  std::size_t bucket_of(PrefixId parent, std::span<const TokenId> tokens) const;

  int capacity_;
  std::size_t page_size_;
  std::size_t groups_;
  int size_ = 0;
  // These are reserved whole, so that no step waits for a reallocation, and touched as they fill.
  std::vector<Node> nodes_;
  std::vector<PageId> places_;
  std::unique_ptr<TokenId[]> tokens_;
  std::vector<PrefixId> buckets_;
  PrefixId first_unused_ = kNoPrefix;
  Roots roots_;
  std::map<PrefixId, Roots::iterator> scopes_;
};

}  // namespace sailfin
