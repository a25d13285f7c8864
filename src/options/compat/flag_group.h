#pragma once

#include <initializer_list>
#include <vector>

#include "options/flag.h"

namespace sailfin {

/// Flags that are treated alike, for one reason.
struct FlagGroup {
  Foreign::Treatment treatment;
  const char* reason;
  /// Separated by spaces: `switch`, `name=` with a value or `name=...` with several. Aliases follow
  /// the name after `|`. The values that a refused flag may still have follow the `=`, with commas.
  const char* flags;
};

std::vector<Flag> flags_of(std::initializer_list<FlagGroup> groups);

}  // namespace sailfin
