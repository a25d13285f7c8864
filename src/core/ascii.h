#pragma once

// Letter case in names and headers. Unlike <cctype>, it does not follow a program's locale.

#include <string>
#include <string_view>

namespace sailfin {

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace sailfin
