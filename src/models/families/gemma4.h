#pragma once

#include "checkpoint/config/config.h"
#include "models/model_spec.h"

namespace sailfin {

/// The layers of an assistant of `target`, which all read that model's cache.
ModelSpec describe_gemma4_reading(const Config& config, const ModelSpec& target);

}  // namespace sailfin
