#pragma once

#include <vector>

#include "options/flag.h"
#include "sailfin/engine.h"

namespace sailfin {

/// The flags that choose a model and how it is loaded, followed by the command's own.
std::vector<Flag> with_model_flags(EngineOptions& options, const std::vector<Flag>& own);

/// The same with the flags of a running engine.
std::vector<Flag> with_engine_flags(EngineOptions& options, const std::vector<Flag>& own);

/// For a command whose requests may have a priority.
std::vector<Flag> scheduling_flags(bool& honours_priority);

/// Scripts for other engines pass it, and it cannot change a result here.
Flag trust_remote_code_flag();

/// Says so of that flag, and of the environment variables like it, if they are set. Throws Error
/// for a variable that asks for what Sailfin lacks.
void check_peer_settings();

}  // namespace sailfin
