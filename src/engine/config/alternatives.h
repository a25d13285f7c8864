#pragma once

// The alternatives are the likeliest tokens that come with a logprob. A step has room for so many
// for each of its rows, and a position that lists more takes the room of several rows.

#include <algorithm>
#include <cstdint>

#include "core/math.h"

namespace sailfin {

/// A count that stands for the whole vocabulary.
inline constexpr std::int64_t kAllAlternatives = -1;
/// So many never cost a second row, and so leave a request its drafts.
inline constexpr int kFreeAlternatives = 256;

inline std::int64_t count_alternatives(std::int64_t asked, int vocab_size) {
  return asked == kAllAlternatives ? vocab_size : asked;
}

/// For steps of at most `rows`. It is at least 1.
inline int alternatives_per_row(int max_logprobs, int rows) {
  constexpr int kFewestWidestPositions = 4;
  const int needed = ceil_div(kFewestWidestPositions * max_logprobs, std::max(rows, 1));
  return std::max(std::min(std::max(needed, kFreeAlternatives), max_logprobs), 1);
}

}  // namespace sailfin
