#pragma once

#include "engine/step_cost.h"

namespace sailfin {

/// Of the model with this config.json, in 16 bits on a GPU.
StepCost gpu_cost_of(const char* config);
/// That of Llama-3.1-8B.
const StepCost& llama_cost();

}  // namespace sailfin
