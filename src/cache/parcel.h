#pragma once

#include <cstdint>
#include <vector>

#include "cache/page_pool.h"

namespace sailfin {

/// Pages of the host tier that are held while they travel between two servers. They carry the
/// start of a prompt, or what one server lacks of it.
struct Parcel {
  /// In place of a group, for the pages of the snapshot at its end.
  static constexpr std::int32_t kState = -1;

  /// What a page holds.
  struct Label {
    std::int32_t group = 0;
    /// Among the prompt's pages, or the snapshot's.
    std::int32_t index = 0;

    auto operator<=>(const Label&) const = default;
  };

  /// Of that start, in pages.
  int length = 0;
  std::vector<PageId> pages;
  /// One for each.
  std::vector<Label> labels;
};

}  // namespace sailfin
