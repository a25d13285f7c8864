#include "cache/cache_journal.h"

#include <algorithm>

namespace sailfin {

void CacheJournal::start(std::string scope_ending, BlockHasher hasher) {
  hasher_ = hasher;
  ++era_;
  scope_ending_ = std::move(scope_ending);
  changes_.changes.push_back({.kind = CacheChanges::Kind::kCleared});
}

void CacheJournal::note_prefix(PrefixId prefix) {
  if (!is_on()) return;
  nodes_.resize(std::max<std::size_t>(nodes_.size(), prefix + 1));
  Node& node = nodes_[prefix];
  const PrefixId parent = tree_.parent(prefix);
  if (parent == kNoPrefix) {
    node.era = tree_.scope_of(prefix).ends_with(scope_ending_) ? era_ : 0;
    node.root = prefix;
    return;
  }
  node.era = parent < std::ssize(nodes_) ? nodes_[parent].era : 0;
  // A router knows a page by its ids, and an image's pages have hashes in their place.
  if (std::ranges::min(tree_.tokens(prefix)) < 0) node.era = 0;
  if (node.era != era_) return;
  node.root = nodes_[parent].root;
  node.hash = hasher_(parent == node.root ? nullptr : &nodes_[parent].hash, scope_of(prefix),
                      tree_.tokens(prefix));
}

CacheScope CacheJournal::scope_of(PrefixId prefix) const {
  const PrefixId root = nodes_[prefix].root;
  const std::string_view text = tree_.scope_of(root);
  CacheScope scope = CacheScope::parse(text.substr(0, text.size() - scope_ending_.size()));
  if (tree_.parent(prefix) != root) scope.salt = {};
  return scope;
}

void CacheJournal::note(CacheChanges::Kind kind, CacheChanges::Tier tier, PrefixId prefix,
                        int group) {
  if (group != group_ || prefix >= std::ssize(nodes_) || nodes_[prefix].era != era_) return;
  CacheChanges::Change& change = changes_.changes.emplace_back(
      CacheChanges::Change{.kind = kind, .tier = tier, .hash = nodes_[prefix].hash});
  if (kind != CacheChanges::Kind::kStored) return;
  const PrefixId parent = tree_.parent(prefix);
  change.scope = scope_of(prefix).text();
  if (parent != nodes_[prefix].root) change.parent = nodes_[parent].hash;
  change.first_token = changes_.tokens.size();
  const std::span tokens = tree_.tokens(prefix);
  changes_.tokens.insert(changes_.tokens.end(), tokens.begin(), tokens.end());
}

}  // namespace sailfin
