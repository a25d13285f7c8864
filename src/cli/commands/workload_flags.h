#pragma once

#include <vector>

#include "cli/bench/workload.h"
#include "options/flag.h"

namespace sailfin {

/// A command's own flags, followed by those that `bench throughput` and `bench serve` share.
std::vector<Flag> with_workload_flags(bench::WorkloadOptions& options, std::vector<Flag> own);

}  // namespace sailfin
