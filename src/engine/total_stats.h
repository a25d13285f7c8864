#pragma once

#include <vector>

#include "sailfin/engine.h"

namespace sailfin {

/// Counts are summed over the DP ranks, and shares are their mean.
EngineStats total_of(std::vector<EngineStats> by_dp_rank);

}  // namespace sailfin
