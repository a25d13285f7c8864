#pragma once

#include "checkpoint/config/config.h"
#include "models/drafters/draft_model_spec.h"

namespace sailfin {

bool is_gemma4_assistant(const Config& config);

/// A head whose few narrow layers have only queries, and read the target's cache. Throws Error
/// unless it fits that target.
DraftModelSpec describe_gemma4_assistant(const Config& config, const ModelSpec& target);

}  // namespace sailfin
