#pragma once

#include <string>

#include "core/json.h"

namespace sailfin {

/// Compact, and valid UTF-8 even where a string in `value` is not.
std::string to_text(const Json& value);

}  // namespace sailfin
