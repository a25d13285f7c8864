#pragma once

#include <cstdint>

#include "images/pixels.h"

namespace sailfin {

enum class Filter : std::uint8_t { kBilinear, kBicubic, kLanczos };

/// With antialiasing, and with the rounding of Pillow, whose pixels the models were trained on.
Pixels resize(Pixels source, const ImageSize& size, Filter filter);

}  // namespace sailfin
