#pragma once

#include <cstddef>

#include "core/error.h"

namespace sailfin::tokenizing {

/// Steps that each lengthen a text multiply, so a short tokenizer.json could fill any memory. The
/// most that a real step adds is NFKD's, which makes U+FDFA eleven times as long.
inline void check_growth(std::size_t bytes_before, std::size_t bytes_after) {
  constexpr std::size_t kMostGrowth = 32;
  constexpr std::size_t kSpareBytes = 256;
  if (bytes_after <= kMostGrowth * bytes_before + kSpareBytes) return;
  reject("prompt", "the steps of tokenizer.json make a text more than {} times as long",
         kMostGrowth);
}

}  // namespace sailfin::tokenizing
