#pragma once

#include <cstdint>

#include "ops/slots.h"

namespace sailfin {

/// Drafts for each run, once it is committed, from its sequence's own tokens. Of the earlier
/// passages that end as the sequence does, it takes the longest, and the latest among equals. The
/// drafts are what followed that, and go on into themselves if they reach the end. Without a match
/// they repeat the newest token.
struct LookUpArgs {
  SlotState state;
  const SampledRun* runs = nullptr;
  std::int32_t run_count = 0;
  /// As PlaceRowsArgs::token_cache.
  TokenCache cache;
  /// That of the cache's group. Earlier tokens are not read.
  std::int32_t window = 0;
  /// No more tokens are compared.
  std::int32_t most_match = 0;
  std::int32_t drafts = 0;
  /// As in CommitTokensArgs.
  SampleResult* results = nullptr;
};

/// A run's tokens, for the back ends' searches.
class OwnText {
 public:
  /// Orders passages as the op does. Zero is no match.
  using Match = std::uint64_t;

  SAILFIN_HOST_DEVICE OwnText(const LookUpArgs& args, const SampledRun& run)
      : args_(args),
        run_(run),
        pages_(args.state.pages_of(args.cache.group, run.slot)),
        end_(args.state.lengths[run.slot]),
        newest_(*args.state.newest_of(run.slot)),
        first_(args.window > 0 && end_ >= args.window ? end_ + 1 - args.window : 0) {}

  /// The positions at which a passage may end.
  SAILFIN_HOST_DEVICE std::int32_t first() const { return first_; }
  SAILFIN_HOST_DEVICE std::int32_t end() const { return end_; }
  SAILFIN_HOST_DEVICE std::int32_t newest() const { return newest_; }
  /// Those that follow in its page lie after it.
  SAILFIN_HOST_DEVICE const std::int32_t* at(std::int32_t position) const {
    return args_.cache.tokens + args_.state.cache_slot(pages_, position);
  }

  /// For a position that holds the newest token too.
  SAILFIN_HOST_DEVICE Match match_at(std::int32_t position) const {
    std::int32_t length = 1;
    while (length < args_.most_match && position - length >= first_ &&
           *at(position - length) == *at(end_ - length)) {
      ++length;
    }
    return Match{static_cast<std::uint32_t>(length)} << 32 | static_cast<std::uint32_t>(position);
  }
  SAILFIN_HOST_DEVICE bool is_longest(Match match) const {
    return length_of(match) == args_.most_match;
  }

  /// Writes draft `index`, counted from one. The first also reports the match.
  SAILFIN_HOST_DEVICE void write_draft(Match match, std::int32_t index) const {
    const std::int32_t last = match == 0 ? end_ - 1 : static_cast<std::int32_t>(match);
    const std::int32_t source = last + 1 + (index - 1) % (end_ - last);
    args_.state.newest_of(run_.slot)[index] = source == end_ ? newest_ : *at(source);
    if (index == 1 && args_.results != nullptr) {
      args_.results[run_.first_sample].matched_tokens = length_of(match);
    }
  }

 private:
  SAILFIN_HOST_DEVICE static std::int32_t length_of(Match match) {
    return static_cast<std::int32_t>(match >> 32);
  }

  const LookUpArgs& args_;
  SampledRun run_;
  const std::int32_t* pages_;
  std::int32_t end_;
  std::int32_t newest_;
  std::int32_t first_;
};

}  // namespace sailfin
