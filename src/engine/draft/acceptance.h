#pragma once

#include <array>

namespace sailfin {

/// How one choice's drafts have fared of late.
struct Acceptance {
  /// A draft is tried if all before it were accepted.
  struct Record {
    float tried = 0;
    float accepted = 0;
    /// What is left of the belief that it started with.
    float belief = 1;
  };

  /// For lookup, after short and after long matches. A model has only the first.
  std::array<Record, 2> records;
  /// That of the latest drafts that were asked for.
  int kind = 0;
};

}  // namespace sailfin
