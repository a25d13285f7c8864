#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace sailfin {

/// An empty variable counts as unset.
inline std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

// Both throw Error for a value of another kind.
std::optional<bool> environment_flag(const char* name);
std::optional<int> environment_count(const char* name);

}  // namespace sailfin
