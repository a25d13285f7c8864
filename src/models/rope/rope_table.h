#pragma once

#include <cstdint>
#include <vector>

#include "models/rope/rope_config.h"

namespace sailfin {

/// RopeCacheArgs::rotations for the positions below `length`.
std::vector<float> rope_table(const RopeConfig& rope, std::int32_t width, std::int32_t length);

}  // namespace sailfin
