#pragma once

#include <string_view>

namespace sailfin::grammar {

/// A regular expression for the whole of a string with this `format`. Empty if it is unknown.
std::string_view pattern_of_format(std::string_view format);

}  // namespace sailfin::grammar
