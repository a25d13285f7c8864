#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "sailfin/request.h"

namespace sailfin {

/// Chooses a DP rank for each request, by load and by what the DP ranks have probably cached.
///
/// It remembers where it sent each page of a prompt, in a table that forgets as a cache does. A
/// wrong guess costs time, and never changes a result.
class DpRouter {
 public:
  /// With no `page_count`, which is that of one DP rank, it goes by load alone.
  DpRouter(int dp_size, int page_size, int page_count);

  /// `ended` is how many of the sequences that each DP rank got have ended.
  int route(std::span<const TokenId> prompt, int sequences, std::span<const std::int64_t> ended,
            std::string_view cache_scope = {});

  /// Counts and remembers a prompt whose DP rank was chosen elsewhere.
  void send_to(int dp_rank, std::span<const TokenId> prompt, int sequences,
               std::string_view cache_scope);

  /// A DP rank that depends on the prompt alone.
  int route_by_content(std::span<const TokenId> prompt, int sequences);

  /// How many sequences each DP rank has got.
  const std::vector<std::int64_t>& routed() const { return routed_; }

 private:
  /// Page `prefix` was the `serial`th that went to some DP rank.
  struct Entry {
    std::uint64_t prefix = 0;
    std::int64_t serial = 0;
  };

  std::vector<std::uint64_t> prefixes_of(std::span<const TokenId> prompt,
                                         std::string_view cache_scope) const;
  void remember(int dp_rank, std::span<const std::uint64_t> prefixes, int sequences);
  Entry& entry_for(int dp_rank, std::uint64_t prefix);
  std::size_t cached_pages(int dp_rank, std::span<const std::uint64_t> prefixes);

  std::size_t page_size_;
  int page_count_;
  std::vector<std::int64_t> routed_;
  /// The new pages that each DP rank has got.
  std::vector<std::int64_t> serials_;
  /// For each DP rank a hash table, in which a collision drops the older entry.
  std::vector<std::vector<Entry>> tables_;
};

}  // namespace sailfin
