#pragma once

// The rows of a model that drafts, once a step is committed. It follows the step's own rows, which
// brings its cache up to date, and then makes passes over the sequences that draft.

#include <cstdint>

#include "ops/slot_steps.h"

namespace sailfin {

/// Gives each of a step's rows the token that follows it, as far as the sequence has one.
struct ShiftTokensArgs {
  SlotState state;
  /// As in PlaceRowsArgs.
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
  if (source.slot == RowSource::kPadding) return;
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

/// The sequences of a pass.
struct DraftSlots {
  /// RowSource::kPadding stands for none.
  const std::int32_t* slots = nullptr;
  std::int32_t count = 0;
};

/// Gives each sequence a block of rows: its latest draft, or else its newest token, and then masks.
struct PlaceDraftsArgs {
  /// Only its state and its outputs count.
  PlaceRowsArgs placing;
  DraftSlots sequences;
  std::int32_t block_rows = 1;
  std::int32_t mask_token = 0;
  /// By how much a row's position is below that of its token.
  std::int32_t lag = 0;
  /// The first token of each block.
  std::int32_t* anchors = nullptr;
  /// Whether a draft's row takes the position of the newest token's, and so sees the same keys.
  bool holds_position = false;
};

SAILFIN_HOST_DEVICE inline void place_draft(const PlaceDraftsArgs& args, int row) {
  const SlotState& state = args.placing.state;
  const int index = row % args.block_rows;
  const std::int32_t slot = args.sequences.slots[row / args.block_rows];
  std::int32_t token = 0;
  std::int32_t position = 0;
  if (slot != RowSource::kPadding) {
    token = index == 0 ? state.newest_of(slot)[state.drafted[slot]] : args.mask_token;
    position = state.lengths[slot] + index - args.lag;
    if (!args.holds_position) position += state.drafted[slot];
  }
  place_row(args.placing, row, slot, token, position);
  if (index == 0) args.anchors[row / args.block_rows] = token;
}

/// The drafts that one pass gave.
struct DraftTable {
  std::int32_t* tokens = nullptr;
  /// For each sequence.
  std::int32_t drafts = 1;
  std::int32_t sequence_stride = 1;
  std::int32_t draft_stride = 1;
};

/// Appends them to those that the slots have.
struct StoreDraftsArgs {
  SlotState state;
  DraftSlots sequences;
  DraftTable table;
};

SAILFIN_HOST_DEVICE inline void store_drafts_of(const StoreDraftsArgs& args, int sequence) {
  const std::int32_t slot = args.sequences.slots[sequence];
  if (slot == RowSource::kPadding) return;
  const DraftTable& table = args.table;
  std::int32_t* const next = args.state.newest_of(slot) + 1 + args.state.drafted[slot];
  for (int draft = 0; draft < table.drafts; ++draft) {
    next[draft] = table.tokens[sequence * table.sequence_stride + draft * table.draft_stride];
  }
  args.state.drafted[slot] += table.drafts;
}

}  // namespace sailfin
