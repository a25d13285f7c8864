#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "models/model_spec.h"

namespace sailfin {

/// The rows of a drafter that gives all its drafts in one pass: the newest token, and then masks.
struct DraftBlock {
  /// As it was trained.
  std::int32_t rows = 0;
  std::int32_t mask_token = 0;
  /// The row that gives the first draft.
  std::int32_t first_row = 1;
};

/// A model that drafts for a target.
struct DraftModelSpec {
  ModelSpec model;
  /// The target's layers whose input it reads, as Tap::layer.
  std::vector<std::int32_t> taps;
  /// Without one, it drafts one token after another.
  std::optional<DraftBlock> block;
  /// Whether a head's output is taken after the final norm.
  bool feeds_back_normed = false;
  /// Whether a head has no cache, and reads its target's. All its passes then see the same keys,
  /// and each leaves the features for the next in ForwardArgs::features.
  bool reads_target_cache = false;

  /// A head's row for a position takes the token after it, and the features of the target's taps
  /// there. Where the target has not yet been, its own output of the pass before stands in.
  bool is_head() const { return !taps.empty() && !block; }
};

}  // namespace sailfin
