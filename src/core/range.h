#pragma once

#include <cstdint>

namespace sailfin {

/// `count` adjacent things, such as rows or experts.
struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;

  std::int64_t end() const { return first + count; }
  bool contains(std::int64_t index) const { return index >= first && index < end(); }
  bool operator==(const Range&) const = default;
};

}  // namespace sailfin
