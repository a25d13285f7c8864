#pragma once

// The work of the ops in slots.h, which is the same on every back end. `first` and `stride` divide
// it among threads.

#include "ops/slots.h"
#include "ops/step.h"

namespace sailfin {

SAILFIN_HOST_DEVICE inline void add_new_pages(const PlaceRowsArgs& args, const RowSource& source,
                                              int first, int stride) {
  for (int entry = first; entry < source.page_count * args.state.groups; entry += stride) {
    std::int32_t* const table = args.state.pages_of(entry / source.page_count, source.slot);
    table[source.first_page + entry % source.page_count] =
        args.new_pages[source.first_entry + entry];
  }
}

/// `slot` may be RowSource::kPadding.
SAILFIN_HOST_DEVICE inline void place_row(const PlaceRowsArgs& args, int row, std::int32_t slot,
                                          std::int32_t token, std::int32_t position) {
  const SlotState& state = args.state;
  args.tokens[row] = token;
  args.positions[row] = position;
  for (int group = 0; group < state.groups; ++group) {
    const bool is_padding = slot == RowSource::kPadding;
    const std::int32_t cache_slot =
        is_padding ? kNoCacheSlot : state.cache_slot(state.pages_of(group, slot), position);
    args.cache_slots[group * args.most_rows + row] = cache_slot;
    if (!is_padding && args.token_cache.tokens != nullptr && group == args.token_cache.group) {
      args.token_cache.tokens[cache_slot] = token;
    }
  }
}

/// Comes after all of the source's add_new_pages().
SAILFIN_HOST_DEVICE inline void place_rows_of(const PlaceRowsArgs& args, const RowSource& source,
                                              int first, int stride) {
  const SlotState& state = args.state;
  const bool is_padding = source.slot == RowSource::kPadding;
  const bool is_named = is_padding || source.start != RowSource::kFromSlot;
  const std::int32_t start = is_named ? source.start : state.lengths[source.slot];
  const std::int32_t* const tokens =
      is_named ? args.named_tokens + source.first_token : state.newest_of(source.slot);
  for (int index = first; index < source.rows; index += stride) {
    place_row(args, source.first_row + index, source.slot, is_padding ? 0 : tokens[index],
              is_padding ? 0 : start + index);
    if (args.rope_positions == nullptr) continue;
    args.rope_positions[source.first_row + index] =
        is_padding ? 0 : start + index + source.rope_offset;
  }
}

SAILFIN_HOST_DEVICE inline void commit_run(const CommitTokensArgs& args, const SampledRun& run) {
  if (run.slot == RowSource::kPadding) return;
  const std::int32_t* const drawn = args.drawn + run.first_sample;
  int accepted = 0;
  while (accepted < run.drafts && drawn[accepted + 1] != kNoToken &&
         (run.pinned_drafts == SampledRun::kUnpinned
              ? drawn[accepted] == args.tokens[run.first_row + accepted + 1]
              : accepted < run.pinned_drafts)) {
    ++accepted;
  }
  // Even a failed draw moves the slot on: the step after it has been planned for that.
  args.state.lengths[run.slot] = args.positions[run.first_row] + accepted + 1;
  *args.state.newest_of(run.slot) = drawn[accepted] == kNoToken ? 0 : drawn[accepted];
  if (args.state.drafted != nullptr) args.state.drafted[run.slot] = 0;
  if (args.results == nullptr) return;
  args.results[run.first_sample].accepted_drafts = accepted;
  for (int index = 0; run.has_penalties != 0 && index <= accepted; ++index) {
    if (drawn[index] != kNoToken) ++args.token_counts[run.slot * args.vocab_size + drawn[index]];
  }
}

}  // namespace sailfin
