#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "chat/syntax/format.h"

namespace sailfin {

/// Random hexadecimal digits.
std::string random_id(std::size_t length);

/// It begins with `prefix`, unless the model knows only ids of its own form.
std::string new_call_id(const CallFormat& format, std::string_view prefix);

}  // namespace sailfin
