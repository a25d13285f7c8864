#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/tensors/tensor_source.h"
#include "models/model_spec.h"

namespace sailfin {

/// A model that drafts one token after another for a target.
struct DraftModelSpec {
  ModelSpec model;
  /// The target's layers whose input it reads. If there are any, its row for a position takes the
  /// token after it, and its later passes take its own output in their place.
  std::vector<std::int32_t> taps;
  /// Whether that output is taken after the final norm.
  bool feeds_back_normed = false;
};

bool is_eagle3(const Config& config);

/// An EAGLE-3 or 3.1 head, as the original code, SpecForge or speculators saves it. Throws Error if
/// it does not fit the target.
DraftModelSpec describe_eagle3(const Config& config, const TensorSource& tensors,
                               const ModelSpec& target);

}  // namespace sailfin
