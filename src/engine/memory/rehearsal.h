#pragma once

#include <span>

#include "engine/memory/memory_forecast.h"

namespace sailfin {

/// What a start would come to.
struct Rehearsal {
  Settings settings;
  MemoryForecast memory;
  bool has_tokenizer = false;
};

/// Takes the steps of a start, but reads no matrix and uses no device. `options`
/// are those of the start; `model` may have dummy weights in place of files that are yet to come.
/// Throws the Error that the start would, except for a shortage of memory.
Rehearsal rehearse_start(const EngineOptions& options, const ModelSource& model,
                         std::span<const PlannedDevice> devices);

}  // namespace sailfin
