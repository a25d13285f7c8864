#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/config/settings.h"
#include "models/forward.h"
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
  /// Then every DP rank is padded to the rows of one graph.
  bool uses_graph = false;
  /// The whole step, or its two halves.
  std::vector<PartShape> parts;

  int rows(int dp_rank) const;
};

/// All that the ranks of a TP group need to run a step. It points to nothing, so it can travel.
struct StepOrder {
  StepShape shape;

  // As in Step, without padding.
  std::vector<SequenceSpan> sequences;
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> cache_slots;
  std::vector<std::int32_t> pages;

  /// For each chunk in turn, its scored positions and then its sampled one.
  std::vector<SampleRow> sample_rows;
  /// The row of the step that each belongs to.
  std::vector<std::int32_t> logit_rows;
  std::vector<LogitBias> biases;
  /// Unless it is zero, sampling waits for StepMasks with so many rows.
  std::int32_t mask_count = 0;
  std::vector<History> histories;
  std::vector<TokenId> history_tokens;
};

/// As SampleArgs::masks. They follow their order, as they depend on the tokens of the step before.
using StepMasks = std::vector<std::uint32_t>;

/// Whether it has a row in them.
bool needs_mask(const Chunk& chunk);

/// The order for each DP rank of a replica, from what its scheduler chose, which may be nothing.
/// One place decides on graphs and halves for all DP ranks, so ranks cannot disagree.
std::vector<StepOrder> order_step(std::span<const std::vector<Chunk>> step,
                                  const Settings& settings);

/// The shape of a step in which each DP rank has `rows` decoding or padding rows.
StepShape graph_shape(int rows, const Settings& settings);

}  // namespace sailfin
