#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sailfin {

std::string to_base64(std::string_view bytes);
/// Nothing unless all the text is base64. It need not be padded.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace sailfin
