#pragma once

#include <string>
#include <string_view>

namespace sailfin::terminal {

/// UTF-8 text that cannot command a terminal. Line feeds and tabs stay, carriage returns go, and
/// the other control characters become symbols.
std::string printable(std::string_view text);

}  // namespace sailfin::terminal
