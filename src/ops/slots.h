#pragma once

// A step ahead, the host knows neither a sequence's newest token nor how many of its drafts were
// accepted. So a running sequence has a slot on the device, which keeps both. A step starts with
// place_rows, which reads the slots, and ends with commit_tokens, which moves them on.

#include <cstdint>

#include "core/math.h"
#include "ops/sampling.h"

namespace sailfin {

/// The most drafts that one step verifies for a sequence.
inline constexpr std::int32_t kMostDrafts = 15;

struct SlotState {
  /// [slots]: the position of the newest token, which no step has computed yet.
  std::int32_t* lengths = nullptr;
  /// [slots][1 + kMostDrafts]: that token and the drafts that follow it, all valid ids.
  std::int32_t* newest = nullptr;
  /// [groups][slots][pages_per_slot]: each group's Step::pages.
  std::int32_t* page_tables = nullptr;
  std::int32_t slots = 0;
  std::int32_t groups = 0;
  std::int32_t pages_per_slot = 0;
  std::int32_t page_size = 0;
  /// [slots]: how many drafts a model has stored since the slot moved on. It may be null.
  std::int32_t* drafted = nullptr;

  SAILFIN_HOST_DEVICE std::int32_t* newest_of(std::int32_t slot) const {
    return newest + std::int64_t{slot} * (1 + kMostDrafts);
  }
  SAILFIN_HOST_DEVICE std::int32_t* pages_of(std::int32_t group, std::int32_t slot) const {
    return page_tables + (std::int64_t{group} * slots + slot) * pages_per_slot;
  }
  /// As in Step::cache_slots, given the slot's pages.
  SAILFIN_HOST_DEVICE std::int32_t cache_slot(const std::int32_t* pages,
                                              std::int32_t position) const {
    return pages[position / page_size] * page_size + position % page_size;
  }
};

/// A plane of the cache with the id of each token.
struct TokenCache {
  std::int32_t* tokens = nullptr;
  std::int32_t group = 0;
};

/// Where the rows of one sequence come from.
struct RowSource {
  static constexpr std::int32_t kPadding = -1;
  static constexpr std::int32_t kFromSlot = -1;

  /// Or kPadding.
  std::int32_t slot = 0;
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  /// The first row's position, with the tokens in PlaceRowsArgs::named_tokens from `first_token`
  /// on. With kFromSlot they are the slot's newest.
  std::int32_t start = kFromSlot;
  std::int32_t first_token = 0;
  /// Its page tables get `page_count` entries from `first_page` on, which lie in
  /// PlaceRowsArgs::new_pages from `first_entry` on, one group after another.
  std::int32_t first_page = 0;
  std::int32_t page_count = 0;
  std::int32_t first_entry = 0;
  /// The token after the last row, or kFromSlot if the step samples it.
  std::int32_t next_token = kFromSlot;
  /// Among the sequences that a model drafts for after the step, unless it is negative.
  std::int32_t draft_row = -1;
  /// As in PlaceRowsArgs::rope_positions.
  std::int32_t rope_offset = 0;
};

/// Brings the page tables up to date, and writes a step's tokens, positions and cache slots. A
/// padding row gets token 0 at position 0.
struct PlaceRowsArgs {
  SlotState state;
  const RowSource* sources = nullptr;
  std::int32_t source_count = 0;
  const std::int32_t* named_tokens = nullptr;
  const std::int32_t* new_pages = nullptr;

  // As in Step.
  std::int32_t* tokens = nullptr;
  std::int32_t* positions = nullptr;
  /// [groups][most_rows]
  std::int32_t* cache_slots = nullptr;
  std::int64_t most_rows = 0;
  /// Gets the tokens too, if there is one.
  TokenCache token_cache;
  /// Null, or gets each row's position plus its source's offset. Under M-RoPE, text after an image
  /// turns by less than its place in the cache.
  std::int32_t* rope_positions = nullptr;
};

/// The rows in which one sequence samples: that of its newest token, and one for each draft.
struct SampledRun {
  static constexpr std::int32_t kUnpinned = -1;

  /// Or RowSource::kPadding.
  std::int32_t slot = 0;
  /// Among the step's rows.
  std::int32_t first_row = 0;
  /// Among those that were sampled.
  std::int32_t first_sample = 0;
  std::int32_t drafts = 0;
  /// Whether it keeps token counts. It is a whole word, so that the struct has no padding.
  std::int32_t has_penalties = 0;
  /// For benchmarks: so many drafts pass, whatever was drawn.
  std::int32_t pinned_drafts = kUnpinned;
};

/// Accepts each run's drafts for as long as the row before drew that very token, and gives the
/// slot those and the next draw. They are the tokens that one step after another would have drawn.
/// A draft whose own row drew no token counts as rejected, so the next step starts with that row.
struct CommitTokensArgs {
  SlotState state;
  const SampledRun* runs = nullptr;
  std::int32_t run_count = 0;
  // As in Step.
  const std::int32_t* tokens = nullptr;
  const std::int32_t* positions = nullptr;
  // As in SampleArgs. All but the first are null on a rank that does not sample.
  const std::int32_t* drawn = nullptr;
  std::uint32_t* token_counts = nullptr;
  SampleResult* results = nullptr;
  std::int64_t vocab_size = 0;
};

}  // namespace sailfin
