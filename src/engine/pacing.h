#pragma once

#include "engine/config/settings.h"
#include "engine/step_cost.h"
#include "scheduler/step_pace.h"
#include "scheduler/tower_scheduler.h"

namespace sailfin {

/// How long steps may be while sequences decode.
StepPace pace_steps(const Settings& settings, const StepCost& cost);
TowerOptions tower_options(const Settings& settings, const StepCost& cost);

}  // namespace sailfin
