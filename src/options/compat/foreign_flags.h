#pragma once

#include <string>
#include <vector>

#include "options/flag.h"

// The flags of vLLM, SGLang and ATOM that ask for nothing that Sailfin has.
namespace sailfin {

std::vector<Flag> foreign_engine_flags();
std::vector<Flag> foreign_server_flags();
std::vector<Flag> foreign_workload_flags();

}  // namespace sailfin
