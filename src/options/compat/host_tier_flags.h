#pragma once

#include <vector>

#include "options/flag.h"
#include "sailfin/engine.h"

namespace sailfin {

/// SGLang's ways to ask for a host tier. They count ranks, so they go after the flags of layouts.
std::vector<Flag> converted_host_tier_flags(EngineOptions& options);

}  // namespace sailfin
