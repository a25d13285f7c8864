#include "cache/prefix_tree.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace sailfin {

PrefixTree::PrefixTree(int capacity, int page_size)
    : capacity_(capacity),
      page_size_(page_size),
      tokens_(std::make_unique_for_overwrite<TokenId[]>(capacity * page_size_)),
      buckets_(std::bit_floor(static_cast<std::size_t>(capacity)), kNoPrefix) {
  nodes_.reserve(capacity);
}

PrefixId PrefixTree::find_root(std::string_view scope) const {
  const auto root = roots_.find(scope);
  return root == roots_.end() ? kNoPrefix : root->second;
}

PrefixId PrefixTree::find(PrefixId parent, std::span<const TokenId> tokens) const {
  const auto fits = [&](PrefixId prefix) {
    return nodes_[prefix].parent == parent && std::ranges::equal(tokens_of(prefix), tokens);
  };
  // A history seldom branches, and its nodes lie close together, as its buckets do not.
  const PrefixId child =
      static_cast<std::size_t>(parent) < nodes_.size() ? nodes_[parent].child : kNoPrefix;
  if (child != kNoPrefix && nodes_[child].holders > 0 && fits(child)) return child;
  PrefixId prefix = buckets_[bucket_of(parent, tokens)];
  while (prefix != kNoPrefix && !fits(prefix)) prefix = nodes_[prefix].next;
  return prefix;
}

PrefixId PrefixTree::add_root(std::string_view scope) {
  const PrefixId root = take_node(kNoPrefix);
  scopes_[root] = roots_.emplace(scope, root).first;
  return root;
}

PrefixId PrefixTree::add(PrefixId parent, std::span<const TokenId> tokens) {
  const PrefixId prefix = take_node(parent);
  hold(parent);
  nodes_[parent].child = prefix;
  std::ranges::copy(tokens, tokens_of(prefix).begin());
  nodes_[prefix].next = std::exchange(buckets_[bucket_of(parent, tokens)], prefix);
  return prefix;
}

void PrefixTree::let_go(PrefixId prefix) {
  while (prefix != kNoPrefix && --nodes_[prefix].holders == 0) {
    unlink(prefix);
    nodes_[prefix].next = std::exchange(first_unused_, prefix);
    --size_;
    prefix = nodes_[prefix].parent;
  }
}

PrefixId PrefixTree::take_node(PrefixId parent) {
  if (first_unused_ == kNoPrefix) {
    first_unused_ = static_cast<PrefixId>(nodes_.size());
    nodes_.emplace_back();
  }
  const PrefixId prefix = std::exchange(first_unused_, nodes_[first_unused_].next);
  nodes_[prefix] = {.parent = parent, .holders = 1};
  ++size_;
  return prefix;
}

void PrefixTree::unlink(PrefixId prefix) {
  const Node& node = nodes_[prefix];
  if (node.parent == kNoPrefix) {
    roots_.erase(scopes_.extract(prefix).mapped());
    return;
  }
  PrefixId* link = &buckets_[bucket_of(node.parent, tokens_of(prefix))];
  while (*link != prefix) link = &nodes_[*link].next;
  *link = node.next;
}

std::span<TokenId> PrefixTree::tokens_of(PrefixId prefix) const {
  return {tokens_.get() + prefix * page_size_, page_size_};
}

std::size_t PrefixTree::bucket_of(PrefixId parent, std::span<const TokenId> tokens) const {
  const std::string_view bytes(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  // Parents are small numbers, so adding them spreads the pages of a repetitive text evenly.
  return (std::hash<std::string_view>{}(bytes) + parent) & (buckets_.size() - 1);
}

}  // namespace sailfin
