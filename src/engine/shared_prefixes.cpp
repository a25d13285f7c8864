// Readers are sorted, a page at a time, into the tree of their prefixes. A node is a run of pages
// that all its readers have, and ends where the first of them parts.

#include "engine/shared_prefixes.h"

#include <algorithm>
#include <vector>

#include "models/layers/attention.h"
#include "ops/shared_keys.h"

namespace sailfin {
namespace {

/// One more partial result costs a sequence about as much as reading this many keys.
constexpr int kKeysPerLevel = 64;

struct Node {
  std::span<PrefixReader> readers;
  /// They are known to have these in common.
  std::size_t pages = 0;
  // Of the nodes above it that were marked: how many they are, and where the last one ends.
  int level = 0;
  int first_key = 0;
};

std::size_t common_pages(const Node& node) {
  std::span<const PageId> common = node.readers.front().pages.subspan(node.pages);
  for (const PrefixReader& reader : node.readers.subspan(1)) {
    const std::span other = reader.pages.subspan(node.pages);
    common = common.first(std::min(common.size(), other.size()));
    // Nearly always they are equal, which is far faster to find out than where they differ.
    if (std::equal(common.begin(), common.end(), other.begin())) continue;
    common = {common.begin(), std::ranges::mismatch(common, other).in1};
  }
  return node.pages + common.size();
}

/// Adds the children of a node that ends after `pages`. Gives the readers that are in none.
std::size_t add_children(std::span<PrefixReader> readers, std::size_t pages,
                         std::vector<Node>& nodes) {
  const auto next_page = [pages](const PrefixReader& reader) {
    return pages < reader.pages.size() ? reader.pages[pages] : kNoPage;
  };
  std::ranges::sort(readers, {}, next_page);
  std::size_t loners = 0;
  while (!readers.empty()) {
    const PageId page = next_page(readers.front());
    const std::span alike(readers.begin(), std::ranges::upper_bound(readers, page, {}, next_page));
    readers = readers.subspan(alike.size());
    if (page == kNoPage || alike.size() == 1) {
      loners += alike.size();
    } else {
      nodes.push_back({.readers = alike, .pages = pages + 1});
    }
  }
  return loners;
}

}  // namespace

std::optional<SharingRule> sharing_rule(const Planner& planner, const ModelSpec& model,
                                        DType cache_type, int tp_size) {
  const std::optional<SharingCost> cost = planner.sharing_cost(cache_type);
  for (const LayerSpec& layer : model.layers) {
    for (const SublayerSpec& sublayer : layer) {
      const auto* attention = sublayer.as<AttentionSpec>();
      if (!cost || attention == nullptr || attention->window > 0) continue;
      const double key_bytes = 2.0 * std::max(attention->kv_heads / tp_size, 1) *
                               attention->head_dim * static_cast<double>(size_of(cache_type));
      return SharingRule{.reads = cost->reads, .least_keys = cost->bytes / key_bytes};
    }
  }
  return std::nullopt;
}

bool mark_shared_prefixes(std::span<PrefixReader> readers, int page_size, const SharingRule& rule) {
  std::vector<Node> nodes;
  add_children(readers, 0, nodes);
  double spared = 0;
  while (!nodes.empty()) {
    Node node = nodes.back();
    nodes.pop_back();
    if (node.level == kSharedLevels) continue;
    const std::size_t pages = common_pages(node);
    const std::size_t first_child = nodes.size();
    const auto loners = static_cast<double>(add_children(node.readers, pages, nodes));
    const std::span children = std::span(nodes).subspan(first_child);

    // Unless it is marked, its keys are read by each loner, and once for each child.
    const int end = static_cast<int>(pages) * page_size / kSharedKeysStep * kSharedKeysStep;
    const double keys = end - node.first_key;
    const auto count = static_cast<double>(node.readers.size());
    if (keys * (loners + rule.reads * (std::ssize(children) - 1.0)) >= kKeysPerLevel * count) {
      const SharedKeys shared = {node.readers.front().span->first_row, end};
      for (const PrefixReader& reader : node.readers) reader.span->shared.at(node.level) = shared;
      spared += keys * (count - rule.reads);
      ++node.level;
      node.first_key = end;
    }
    for (Node& child : children) {
      child.level = node.level;
      child.first_key = node.first_key;
    }
  }
  if (spared > rule.least_keys) return true;
  for (const PrefixReader& reader : readers) reader.span->shared = {};
  return false;
}

double read_share(std::span<const SequenceSpan> spans) {
  double keys = 0;
  for (const SequenceSpan& span : spans) keys += span.context_length;
  double spared = 0;
  for (int level = 0; level < kSharedLevels; ++level) {
    for (const SharingGroup& group : sharing_groups(spans, level)) {
      const int first = level > 0 ? spans[group.members.front()].shared.at(level - 1).end : 0;
      spared += (std::ssize(group.members) - 1.0) * (group.keys - first);
    }
  }
  return spared > 0 ? 1 - spared / keys : 1;
}

}  // namespace sailfin
