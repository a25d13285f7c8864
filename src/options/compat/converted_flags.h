#pragma once

#include <vector>

#include "options/flag.h"
#include "sailfin/engine.h"

namespace sailfin {

/// The flags of other engines that mean something a little different from one of Sailfin's.
std::vector<Flag> converted_engine_flags(EngineOptions& options);

/// Lets those of `flags` that have such values take the other engines' names for them.
void accept_foreign_values(std::vector<Flag>& flags, EngineOptions& options);

}  // namespace sailfin
