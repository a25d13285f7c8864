#pragma once

#include "backends/cuda/collectives/cuda_group.h"
#include "backends/cuda/plans/transport.h"

namespace sailfin::cuda {

/// Unless the options forbid it, opens the memory of the plan's seats to each other and tries it.
/// Throws Error if a GPU fails or hangs at that.
GroupFacts survey_group(const GroupPlan& plan, const Tuning& tuning);

}  // namespace sailfin::cuda
