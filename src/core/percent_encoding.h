#pragma once

#include <string>
#include <string_view>

namespace sailfin {

/// For a part of a URL. A `%` without two hexadecimal digits stays as it is.
std::string percent_decoded(std::string_view text);

}  // namespace sailfin
