#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/config/graph_buckets.h"
#include "engine/config/settings.h"
#include "engine/images/image_order.h"
#include "models/forward.h"
#include "ops/slots.h"
#include "scheduler/sequence.h"

namespace sailfin {

/// The tokens from which one slot's penalty counts are rebuilt.
struct History {
  std::int32_t slot = 0;
  std::int32_t prompt_length = 0;
  /// In StepOrder::history_tokens.
  Range tokens;
};

/// How all ranks of a replica run a step.
struct StepShape {
  /// As GraphSize::span_rows, if every DP rank is padded to the rows of one graph, and else zero.
  std::int32_t graph_span_rows = 0;
  /// As in Step, if the sequences of any DP rank share.
  bool shares_keys = false;
  /// Whether the sequences of any DP rank have adapters, or it runs as if they had.
  bool has_loras = false;
  /// The whole step, or its two halves.
  std::vector<PartShape> parts;

  int rows(int dp_rank) const;
};

/// All that the ranks of a TP group need to run a step. It points to nothing but pixels, and can
/// travel.
struct StepOrder {
  StepShape shape;

  std::vector<SequenceSpan> sequences;
  /// One for each of them, if the engine has room for adapters.
  std::vector<RowLora> loras;
  // As in PlaceRowsArgs, with the padding.
  std::vector<RowSource> sources;
  std::vector<std::int32_t> named_tokens;
  std::vector<std::int32_t> new_pages;
  /// One for each of the sequences, if the model has a recurrent state, and the lists they name.
  std::vector<StateSpan> states;
  std::vector<std::int32_t> state_pages;

  /// For each chunk in turn, its scored positions, its sampled ones, and its `logprob_token_ids`.
  /// These and the runs are padded in a graph.
  std::vector<SampleRow> sample_rows;
  /// The row of the step that each belongs to, without the padding.
  std::vector<std::int32_t> logit_rows;
  std::vector<SampledRun> runs;
  /// How many the sample rows list, one row after another.
  std::int32_t alternative_count = 0;
  std::vector<LogitBias> biases;
  /// Unless it is zero, sampling waits for StepMasks with so many rows.
  std::int32_t mask_count = 0;
  std::vector<History> histories;
  std::vector<TokenId> history_tokens;

  // What a model drafts after the step: so many tokens for each of these slots.
  std::int32_t next_drafts = 0;
  std::vector<std::int32_t> draft_slots;
  /// Each has the row of the sequence's newest token, once the step is committed.
  std::vector<SequenceSpan> draft_spans;

  ImageOrder images;

  /// Whether a row has several sample rows, so that their logits must be gathered one by one.
  bool repeats_rows() const;

  /// Without padding.
  int rows() const {
    return sequences.empty() ? 0 : sequences.back().first_row + sequences.back().query_count;
  }
};

/// As SampleArgs::masks. They follow their order, as they depend on the tokens of the step before.
using StepMasks = std::vector<std::uint32_t>;

/// Whether it has a row in them.
bool needs_mask(const Chunk& chunk);

/// The order for each DP rank of a replica, from what its scheduler chose, which may be nothing.
/// One place decides on graphs and halves for all DP ranks, so ranks cannot disagree.
std::vector<StepOrder> order_step(std::span<const std::vector<Chunk>> step,
                                  const Settings& settings);

/// A step of padding alone, to capture a graph from.
StepOrder padding_order(const GraphSize& size, const Settings& settings);

}  // namespace sailfin
