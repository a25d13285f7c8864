#pragma once

// The rows of a model that drafts, once a step is committed. Its first pass takes the step's own
// rows, and each later one a row for every sequence that drafts.

#include <cstdint>

#include "ops/slot_steps.h"

namespace sailfin {

/// Gives each of a step's rows the token that follows it, as far as the sequence has one.
struct ShiftTokensArgs {
  SlotState state;
  /// As in PlaceRowsArgs, without the padding.
  const RowSource* sources = nullptr;
  std::int32_t source_count = 0;
  // As in Step.
  const std::int32_t* tokens = nullptr;
  const std::int32_t* positions = nullptr;

  std::int32_t* next_tokens = nullptr;
  /// At each RowSource::draft_row: the row that the sequence's newest token follows.
  std::int32_t* last_rows = nullptr;
};

SAILFIN_HOST_DEVICE inline void shift_tokens_of(const ShiftTokensArgs& args,
                                                const RowSource& source, int first, int stride) {
  const bool has_sampled = source.next_token == RowSource::kFromSlot;
  const int last = has_sampled
                       ? args.state.lengths[source.slot] - 1 - args.positions[source.first_row]
                       : source.rows - 1;
  for (int index = first; index < source.rows; index += stride) {
    const int row = source.first_row + index;
    if (index < last) {
      args.next_tokens[row] = args.tokens[row + 1];
    } else {
      args.next_tokens[row] = has_sampled ? *args.state.newest_of(source.slot) : source.next_token;
    }
    if (index == last && source.draft_row >= 0) args.last_rows[source.draft_row] = row;
  }
}

/// Stores a pass's draws as drafts, and makes them the rows of the next.
struct PlaceDraftsArgs {
  /// Only its state and its outputs count.
  PlaceRowsArgs placing;
  const std::int32_t* slots = nullptr;
  std::int32_t slot_count = 0;
  /// To place, padding included. With none, the drafts are only stored.
  std::int32_t rows = 0;
  /// Among a slot's newest tokens.
  std::int32_t index = 0;
  /// As in SampleArgs. If it is null, the slots have that token already.
  const std::int32_t* drawn = nullptr;
  /// Unless it is null, a draw plus its entry is the token.
  const std::int32_t* token_offsets = nullptr;
  /// By how much a row's position is below that of its token.
  std::int32_t lag = 0;
};

SAILFIN_HOST_DEVICE inline void place_draft(const PlaceDraftsArgs& args, int row) {
  const SlotState& state = args.placing.state;
  if (row >= args.slot_count) {
    if (row < args.rows) place_row(args.placing, row, RowSource::kPadding, 0, 0);
    return;
  }
  const std::int32_t slot = args.slots[row];
  std::int32_t& token = state.newest_of(slot)[args.index];
  if (args.drawn != nullptr) {
    const std::int32_t drawn = args.drawn[row] == kNoToken ? 0 : args.drawn[row];
    token = drawn + (args.token_offsets == nullptr ? 0 : args.token_offsets[drawn]);
  }
  if (row < args.rows) {
    place_row(args.placing, row, slot, token, state.lengths[slot] + args.index - args.lag);
  }
}

}  // namespace sailfin
