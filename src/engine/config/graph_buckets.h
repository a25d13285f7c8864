#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <vector>

#include "core/math.h"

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

/// The decode steps that one graph serves.
struct GraphSize {
  /// The most that one sequence has: its newest token and its drafts.
  int span_rows = 0;
  int rows = 0;

  auto operator<=>(const GraphSize&) const = default;
};

/// All that are captured, rising. Steps with drafts get fewer, since each costs time at the start,
/// and padding costs little in a step that is small enough for drafts to pay.
inline std::vector<GraphSize> graph_sizes(int max_sequences, int most_rows, int most_drafts) {
  constexpr int kShortSpan = 4;
  constexpr int kFinestGap = 8;
  std::vector<GraphSize> sizes;
  for (const int rows : graph_buckets(max_sequences)) sizes.push_back({1, rows});
  for (int span = 1; span <= most_drafts;) {
    span = std::min(span == 1 ? kShortSpan : 1 + most_drafts, 1 + most_drafts);
    const int last = std::min(most_rows, max_sequences * span);
    for (int rows = span; rows < last;) {
      sizes.push_back({span, rows});
      const int octave = static_cast<int>(std::bit_floor(static_cast<unsigned>(rows)));
      rows = round_up(rows + 1, std::max(std::min(octave, kFinestGap), octave / 2));
    }
    if (last > 1) sizes.push_back({span, last});
  }
  return sizes;
}

}  // namespace sailfin
