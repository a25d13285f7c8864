#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/request.h"

namespace sailfin {

using PageId = std::int32_t;

/// Names all the tokens from the start of a sequence to the end of one page. It is a serial number
/// that is never given twice, so what followed an evicted page cannot be found after its successor.
using PrefixId = std::uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

/// Finds a full page by the prefix before it and the tokens in it. Both are compared exactly: a
/// collision of hashes never gives one request another's cache. A page needs no allocation.
class PrefixIndex {
 public:
  struct Match {
    PageId page = 0;
    PrefixId prefix = kEmptyPrefix;
  };

  PrefixIndex(int page_count, int page_size);

  /// The parent of every first page in `scope`, which no other scope has. A scope gets a new one,
  /// and so loses its pages, only if it goes unused while more others are used than there are
  /// pages.
  PrefixId root_of(std::string_view scope);
  std::optional<Match> find(PrefixId parent, std::span<const TokenId> tokens) const;
  bool contains(PageId page) const { return entries_[page].prefix != kEmptyPrefix; }

  /// Neither the page nor its key may be in the index.
  PrefixId insert(PageId page, PrefixId parent, std::span<const TokenId> tokens);
  void erase(PageId page);

 private:
  static constexpr PageId kEndOfChain = -1;

  struct Entry {
    PrefixId parent = kEmptyPrefix;
    PrefixId prefix = kEmptyPrefix;
    PageId next_in_bucket = kEndOfChain;
  };

  std::span<TokenId> tokens_of(PageId page) const;
  std::size_t bucket_of(PrefixId parent, std::span<const TokenId> tokens) const;

  std::size_t page_size_;
  std::vector<Entry> entries_;
  std::vector<PageId> buckets_;
  std::unique_ptr<TokenId[]> tokens_;
  PrefixId last_prefix_ = kEmptyPrefix;
  /// Two generations of scopes, which bounds their number.
  std::map<std::string, PrefixId, std::less<>> roots_;
  std::map<std::string, PrefixId, std::less<>> older_roots_;
};

}  // namespace sailfin
