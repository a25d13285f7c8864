#pragma once

#include "checkpoint/config/config.h"
#include "checkpoint/tensors/tensor_source.h"
#include "models/drafters/draft_model_spec.h"

namespace sailfin {

/// For a config that is not is_dflash().
bool is_eagle3(const Config& config);

/// An EAGLE-3 or 3.1 head, as the original code, SpecForge or speculators saves it. Throws Error if
/// it does not fit the target.
DraftModelSpec describe_eagle3(const Config& config, const TensorSource& tensors,
                               const ModelSpec& target);

}  // namespace sailfin
