#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/cache_scope.h"
#include "cache/prefix_tree.h"

namespace sailfin {

/// Names a page to routers, by all tokens up to its end.
using BlockHash = std::array<std::uint8_t, 32>;
/// A first page has no parent.
using BlockHasher = BlockHash (*)(const BlockHash* parent, const CacheScope& scope,
                                  std::span<const TokenId> tokens);

/// What has happened to one cache, in order.
struct CacheChanges {
  enum class Kind : std::uint8_t { kStored, kRemoved, kCleared };
  enum class Tier : std::uint8_t { kDevice, kHost };

  /// Of one page, unless all were cleared.
  struct Change {
    Kind kind = Kind::kCleared;
    Tier tier = Tier::kDevice;
    BlockHash hash = {};

    // Of a page that was stored.
    std::optional<BlockHash> parent;
    /// As CacheScope::text(). Only a first page has the salt.
    std::string scope;
    /// Where its tokens begin.
    std::size_t first_token = 0;
  };

  std::vector<Change> changes;
  std::vector<TokenId> tokens;
  /// Of the pages' layers, as in CacheSpec.
  int window = 0;
};

/// Notes which prefixes gain and lose the page of one group, for routers. Until it is started, it
/// costs nothing.
class CacheJournal {
 public:
  /// The tree must outlive it.
  CacheJournal(const PrefixTree& tree, int group, int window)
      : tree_(tree), group_(group), window_(window) {}

  bool is_on() const { return era_ > 0; }
  /// Forgets what is cached, and from now on notes the scopes that have this ending.
  void start(std::string scope_ending, BlockHasher hasher);

  /// For each prefix that the tree gains.
  void note_prefix(PrefixId prefix);
  /// The prefix must still be held.
  void note(CacheChanges::Kind kind, CacheChanges::Tier tier, PrefixId prefix, int group);

  bool has_changes() const { return !changes_.changes.empty(); }
  CacheChanges take() { return std::exchange(changes_, {.window = window_}); }

 private:
  struct Node {
    BlockHash hash = {};
    /// The prefix is noted only while this is the journal's.
    std::int64_t era = 0;
    PrefixId root = kNoPrefix;
  };

  /// Only a first page has the salt.
  CacheScope scope_of(PrefixId prefix) const;

  const PrefixTree& tree_;
  int group_;
  int window_;
  BlockHasher hasher_ = nullptr;
  std::int64_t era_ = 0;
  std::string scope_ending_;
  std::vector<Node> nodes_;
  CacheChanges changes_ = {.window = window_};
};

}  // namespace sailfin
