#pragma once

#include <filesystem>
#include <vector>

#include "backends/open_device.h"
#include "sailfin/engine.h"

namespace sailfin {

/// A device for each of this node's ranks. Takes options that have been checked. Throws Error.
std::vector<PlacedDevice> open_devices(const EngineOptions& options);

/// The model's folder. Before any weight is downloaded, it throws the Error of any start that the
/// other files rule out. For that it opens the `devices`, if they are empty.
std::filesystem::path fetch_model(const EngineOptions& options, std::vector<PlacedDevice>& devices);

}  // namespace sailfin
