#pragma once

#include <algorithm>
#include <bit>
#include <vector>

namespace sailfin {

/// The numbers of rows to capture a decode graph for, rising to `max_sequences`: 1, 2, 4, 8, then
/// multiples of 8. From 128 on the gaps widen, but padding stays under an eighth of a step.
inline std::vector<int> graph_buckets(int max_sequences) {
  constexpr int kFinestGap = 8;
  std::vector<int> buckets;
  for (int rows = 1; rows < max_sequences;) {
    buckets.push_back(rows);
    const int eighth = static_cast<int>(std::bit_floor(static_cast<unsigned>(rows)) / 8);
    rows += std::max(std::min(rows, kFinestGap), eighth);
  }
  buckets.push_back(max_sequences);
  return buckets;
}

}  // namespace sailfin
