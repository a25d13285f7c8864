#pragma once

#include "checkpoint/config/config.h"
#include "checkpoint/tensors/tensor_source.h"
#include "models/drafters/draft_model_spec.h"

namespace sailfin {

/// Whether it is DFlash, DFlash2, DSpark or a variant of theirs.
bool is_dflash(const Config& config);

/// One of those three, as z-lab, SpecForge, DeepSpec or speculators saves it. Throws Error if it
/// does not fit the target.
DraftModelSpec describe_dflash(const Config& config, const TensorSource& tensors,
                               const ModelSpec& target);

}  // namespace sailfin
