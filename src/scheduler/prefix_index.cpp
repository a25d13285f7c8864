#include "scheduler/prefix_index.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <string_view>
#include <utility>

namespace sailfin {

PrefixIndex::PrefixIndex(int page_count, int page_size)
    : page_size_(page_size),
      entries_(page_count),
      buckets_(std::bit_ceil(entries_.size()), kEndOfChain),
      tokens_(std::make_unique_for_overwrite<TokenId[]>(entries_.size() * page_size_)) {}

PrefixId PrefixIndex::root_of(std::string_view scope) {
  if (const auto known = roots_.find(scope); known != roots_.end()) return known->second;
  const auto older = older_roots_.find(scope);
  const PrefixId root = older != older_roots_.end() ? older->second : ++last_prefix_;
  if (roots_.size() == entries_.size()) older_roots_ = std::exchange(roots_, {});
  roots_.emplace(scope, root);
  return root;
}

std::optional<PrefixIndex::Match> PrefixIndex::find(PrefixId parent,
                                                    std::span<const TokenId> tokens) const {
  for (PageId page = buckets_[bucket_of(parent, tokens)]; page != kEndOfChain;
       page = entries_[page].next_in_bucket) {
    if (entries_[page].parent == parent && std::ranges::equal(tokens_of(page), tokens)) {
      return Match{.page = page, .prefix = entries_[page].prefix};
    }
  }
  return std::nullopt;
}

PrefixId PrefixIndex::insert(PageId page, PrefixId parent, std::span<const TokenId> tokens) {
  PageId& first = buckets_[bucket_of(parent, tokens)];
  entries_[page] = {.parent = parent, .prefix = ++last_prefix_, .next_in_bucket = first};
  first = page;
  std::ranges::copy(tokens, tokens_of(page).begin());
  return last_prefix_;
}

void PrefixIndex::erase(PageId page) {
  PageId* link = &buckets_[bucket_of(entries_[page].parent, tokens_of(page))];
  while (*link != page) link = &entries_[*link].next_in_bucket;
  *link = entries_[page].next_in_bucket;
  entries_[page] = {};
}

std::span<TokenId> PrefixIndex::tokens_of(PageId page) const {
  return {tokens_.get() + page * page_size_, page_size_};
}

std::size_t PrefixIndex::bucket_of(PrefixId parent, std::span<const TokenId> tokens) const {
  const std::string_view bytes(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  // Parents are serial numbers, so adding them spreads the pages of a repetitive text evenly.
  return (std::hash<std::string_view>{}(bytes) + parent) & (buckets_.size() - 1);
}

}  // namespace sailfin
