#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/cache.h"
#include "ops/group.h"
#include "ops/ops.h"

namespace sailfin {

/// The size of a step, or of a half of it, in each DP rank. All ranks have the same.
struct PartShape {
  std::vector<std::int32_t> rows;
  /// How many of them are among ForwardArgs::kept_rows. Empty if the step drops no rows.
  std::vector<std::int32_t> kept;
};

/// A step, or a half of it, in this rank's DP rank.
struct StepPart {
  PartShape shape;
  /// For each group of the cache. They differ only in their pages and cache slots.
  std::vector<Step> steps;
  /// One for each of Model::attention_shapes(), as AttentionArgs::plan.
  std::vector<const std::byte*> plans;
  // As in DeltaNetArgs, if the model has a recurrent state.
  const std::byte* state_plan = nullptr;
  const std::int32_t* state_pages = nullptr;
  /// For all its rows, and for those that are kept. Without kinds, no adapter is applied.
  LoraPlan lora;
  LoraPlan kept_lora;

  const Step& step() const { return steps.front(); }
};

/// Asks for a copy of the residual stream as it enters a layer, with a row for each of the step's.
/// The layer after the last stands for the output of the final norm, for which no row may be
/// dropped.
struct Tap {
  std::int32_t layer = 0;
  Matrix output;
};

/// The rows of a drafter's pass: a block for each sequence, whose rows give drafts from `first_row`
/// on.
struct DraftPass {
  std::int32_t sequences = 0;
  std::int32_t block_rows = 1;
  std::int32_t first_row = 0;
  /// As in PlaceDraftsArgs.
  const std::int32_t* anchors = nullptr;
};

/// The rows of a step that belong to images. The span is on the host, and all else on the device.
struct ImageRows {
  /// As in TowerInput. Only the first TP rank has any.
  std::span<const Matrix> features;
  /// For each of `count` tokens: its row in the step, and that in the features.
  const std::int32_t* rows = nullptr;
  const std::int32_t* feature_rows = nullptr;
  std::int32_t count = 0;
  // As in MixAxesArgs.
  const AxisPositions* axes = nullptr;
  std::int32_t axes_count = 0;
  /// A step that has any must not be split.
  WholeSpans whole;
};

/// What a forward pass reads and writes. The spans are on the host, and point to the device.
struct ForwardArgs {
  /// One, or two halves of adjacent rows, which needs ModelOptions::overlaps. One half computes
  /// while the other communicates.
  std::span<const StepPart> parts;
  /// One for each of cache_needs(), or those of the target for a drafter that reads them.
  std::span<const CachePlanes> caches;
  /// On the device, rising: the only rows whose logits will be wanted, at most `limits.sequences`.
  /// They become the first rows of the result, and the others skip most of the last layer.
  const std::int32_t* kept_rows = nullptr;
  std::span<const Tap> taps;
  /// What a drafter's head reads beside the tokens. It may be overwritten.
  Matrix features;
  ImageRows images;
  /// As in PlaceRowsArgs, for a model that has M-RoPE and a tower.
  std::int32_t* rope_positions = nullptr;
};

/// As in Mesh.
struct Groups {
  Group* tp_group = nullptr;
  Group* dp_group = nullptr;
};

}  // namespace sailfin
