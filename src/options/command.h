#pragma once

#include <functional>
#include <string>
#include <vector>

#include "options/flag.h"

namespace sailfin {

struct Command {
  /// The command that this one stands under, such as "bench"; or empty.
  std::string group;
  std::string name;
  std::string summary;
  /// Their targets belong to `run`.
  std::vector<Flag> flags;
  /// Returns the exit status, or throws Error.
  std::function<int()> run;
};

}  // namespace sailfin
