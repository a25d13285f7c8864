#pragma once

#include <cstdint>

#include "core/json.h"

namespace sailfin {

/// By what it takes to read them.
enum class ImageParts : std::uint8_t { kNone, kInline, kFetched };

/// Looks through the conversation in a body of any protocol, valid or not.
ImageParts find_image_parts(const Json& body);

}  // namespace sailfin
