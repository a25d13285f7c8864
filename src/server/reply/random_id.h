#pragma once

#include <cstddef>
#include <string>

namespace sailfin {

/// Random hexadecimal digits.
std::string random_id(std::size_t length);

}  // namespace sailfin
