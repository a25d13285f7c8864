#include "engine/dp_router.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <tuple>

#include "ops/sampling.h"

namespace sailfin {
namespace {

/// A prompt that is all cached outweighs this many more sequences in a DP rank, plus this share of
/// the lightest load. A prefix that all prompts share thus spreads once one DP rank has filled a
/// little.
constexpr double kHitSequences = 4;
constexpr double kHitShareOfLoad = 0.25;

constexpr int kEntriesPerPage = 2;

std::uint64_t extend_hash(std::uint64_t hash, std::span<const TokenId> tokens) {
  for (const TokenId token : tokens) hash = random_bits(hash, token);
  return hash;
}

}  // namespace

DpRouter::DpRouter(int dp_size, int page_size, int page_count)
    : page_size_(page_size),
      page_count_(dp_size > 1 ? page_count : 0),
      routed_(dp_size),
      serials_(dp_size),
      tables_(dp_size,
              std::vector<Entry>(static_cast<std::size_t>(kEntriesPerPage) * page_count_)) {}

int DpRouter::route(std::span<const TokenId> prompt, int sequences,
                    std::span<const std::int64_t> ended, std::string_view cache_scope) {
  const int dp_size = static_cast<int>(routed_.size());
  const auto load_of = [&](int dp_rank) {
    return static_cast<double>(routed_[dp_rank] - ended[dp_rank]);
  };
  double lightest = std::numeric_limits<double>::infinity();
  for (int dp_rank = 0; dp_rank < dp_size; ++dp_rank)
    lightest = std::min(lightest, load_of(dp_rank));
  const double worth_of_page = (kHitSequences + kHitShareOfLoad * lightest) * page_size_ /
                               static_cast<double>(prompt.size());

  const std::vector<std::uint64_t> prefixes = prefixes_of(prompt, cache_scope);
  // Among equals the DP rank that has had the least comes first, so that all caches are used.
  std::vector<std::tuple<double, std::int64_t, int>> costs;
  costs.reserve(dp_size);
  for (int dp_rank = 0; dp_rank < dp_size; ++dp_rank) {
    costs.emplace_back(load_of(dp_rank) - worth_of_page * cached_pages(dp_rank, prefixes),
                       routed_[dp_rank], dp_rank);
  }
  const int best = std::get<int>(std::ranges::min(costs));
  remember(best, prefixes, sequences);
  return best;
}

void DpRouter::send_to(int dp_rank, std::span<const TokenId> prompt, int sequences,
                       std::string_view cache_scope) {
  remember(dp_rank, prefixes_of(prompt, cache_scope), sequences);
}

void DpRouter::remember(int dp_rank, std::span<const std::uint64_t> prefixes, int sequences) {
  routed_[dp_rank] += sequences;
  std::int64_t& serial = serials_[dp_rank];
  serial += static_cast<std::int64_t>(prefixes.size() - cached_pages(dp_rank, prefixes));
  for (const std::uint64_t prefix : prefixes) entry_for(dp_rank, prefix) = {prefix, serial};
}

int DpRouter::route_by_content(std::span<const TokenId> prompt, int sequences) {
  const auto dp_rank = static_cast<int>(extend_hash(0, prompt) % routed_.size());
  routed_[dp_rank] += sequences;
  return dp_rank;
}

std::vector<std::uint64_t> DpRouter::prefixes_of(std::span<const TokenId> prompt,
                                                 std::string_view cache_scope) const {
  std::vector<std::uint64_t> prefixes;
  std::uint64_t hash = std::hash<std::string_view>()(cache_scope);
  for (; page_count_ > 0 && prompt.size() >= page_size_; prompt = prompt.subspan(page_size_)) {
    hash = extend_hash(hash, prompt.first(page_size_));
    prefixes.push_back(hash);
  }
  return prefixes;
}

DpRouter::Entry& DpRouter::entry_for(int dp_rank, std::uint64_t prefix) {
  return tables_[dp_rank][prefix % tables_[dp_rank].size()];
}

/// A page whose entry was dropped is still there if a later one of its prompt is.
std::size_t DpRouter::cached_pages(int dp_rank, std::span<const std::uint64_t> prefixes) {
  for (std::size_t pages = prefixes.size(); pages > 0; --pages) {
    const Entry& entry = entry_for(dp_rank, prefixes[pages - 1]);
    if (entry.prefix == prefixes[pages - 1] && serials_[dp_rank] - entry.serial < page_count_) {
      return pages;
    }
  }
  return 0;
}

}  // namespace sailfin
