#pragma once

#include <string>
#include <vector>

#include "options/flag.h"

namespace sailfin {

inline constexpr const char* kConfigFlag = "config";

/// One key of a config file.
struct ConfigEntry {
  const Flag* flag = nullptr;
  /// What would say the same on the command line, with full names.
  std::vector<std::string> arguments;
};

/// Reads a YAML map from flags' names to their values. Throws Error, naming the file.
std::vector<ConfigEntry> read_config_file(const std::string& path, const std::vector<Flag>& flags);

}  // namespace sailfin
