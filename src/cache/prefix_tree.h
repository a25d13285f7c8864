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

#include "sailfin/request.h"

namespace sailfin {

/// Names all the tokens from the start of a sequence to the end of one page.
using PrefixId = std::int32_t;
inline constexpr PrefixId kNoPrefix = -1;

/// Finds a prefix by the one before it and the tokens of its last page. Both are compared exactly:
/// a collision of hashes never gives one request another's cache.
///
/// A prefix has places in each CacheTier, and outlives their pages. It lasts as long as anything
/// holds it, which its children and its pages do too.
class PrefixTree {
 public:
  /// What eviction knows of a prefix. See cache/conversations.h.
  struct Marks {
    /// If a prompt ended here and no turn has followed: where its reply ended. That is not held.
    PrefixId reply_end = kNoPrefix;
    bool ends_first_turn = false;
    /// As Worth::kFavoured. So are all that come before it.
    bool is_favoured = false;
    /// Whether prompts part here, so that no single conversation supersedes its snapshot.
    bool is_shared = false;
  };

  /// It has room for `capacity` prefixes, the empty ones included.
  PrefixTree(int capacity, int page_size);

  int capacity() const { return capacity_; }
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

  /// kNoPrefix for a root. A prefix that is gone keeps its parent until its id is used again.
  PrefixId parent(PrefixId prefix) const { return nodes_[prefix].parent; }
  /// Those of its last page. It must not be a root.
  std::span<const TokenId> tokens(PrefixId prefix) const { return tokens_of(prefix); }
  std::string_view scope_of(PrefixId root) const { return scopes_.at(root)->first; }
  Marks& marks(PrefixId prefix) { return nodes_[prefix].marks; }

 private:
  using Roots = std::map<std::string, PrefixId, std::less<>>;

  struct Node {
    PrefixId parent = kNoPrefix;
    /// In its bucket, or among the unused nodes.
    PrefixId next = kNoPrefix;
    /// The one that was added last. It may be gone, and its id another's.
    PrefixId child = kNoPrefix;
    int holders = 0;
    Marks marks;
  };

  PrefixId take_node(PrefixId parent);
  void unlink(PrefixId prefix);
  std::span<TokenId> tokens_of(PrefixId prefix) const;
  std::size_t bucket_of(PrefixId parent, std::span<const TokenId> tokens) const;

  int capacity_;
  std::size_t page_size_;
  int size_ = 0;
  // These are reserved whole, so that no step waits for a reallocation, and touched as they fill.
  std::vector<Node> nodes_;
  std::unique_ptr<TokenId[]> tokens_;
  std::vector<PrefixId> buckets_;
  PrefixId first_unused_ = kNoPrefix;
  Roots roots_;
  std::map<PrefixId, Roots::iterator> scopes_;
};

}  // namespace sailfin
