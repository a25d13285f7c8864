#pragma once

#include <vector>

#include "options/flag.h"
#include "sailfin/engine.h"

namespace sailfin {

/// The flags of vLLM, SGLang and ATOM that each set a key of --speculative-config.
std::vector<Flag> speculative_flags(EngineOptions& options);

/// Pins acceptance as SGLang's or TensorRT-LLM's variable says, if the options name a drafter and
/// do not pin it themselves. Throws Error.
void pin_acceptance_by_variables(EngineOptions& options);

/// Logs those of the variables that are set, and may change nothing.
void review_acceptance_variables();

}  // namespace sailfin
