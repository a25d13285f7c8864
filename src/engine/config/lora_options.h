#pragma once

#include <string>
#include <vector>

#include "models/lora/lora_layout.h"
#include "sailfin/engine.h"

namespace sailfin {

/// An entry of --lora-modules.
struct LoraModuleOption {
  std::string name;
  std::string path;
};

// Both throw Error for options that suit no model.
LoraLimits lora_limits_of(const EngineOptions& options);
std::vector<LoraModuleOption> read_lora_modules(const EngineOptions& options);

}  // namespace sailfin
