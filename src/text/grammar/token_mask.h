#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sailfin/request.h"

namespace sailfin {

/// One bit for each token, as in a row of SampleArgs::masks.
using TokenMask = std::vector<std::uint32_t>;

inline std::size_t mask_words(std::size_t vocab_size) { return (vocab_size + 31) / 32; }

inline bool has_token(std::span<const std::uint32_t> mask, TokenId token) {
  return (mask[token >> 5] >> (token & 31) & 1) != 0;
}

inline void set_token(std::span<std::uint32_t> mask, TokenId token, bool is_allowed) {
  const std::uint32_t bit = 1U << (token & 31);
  mask[token >> 5] = is_allowed ? mask[token >> 5] | bit : mask[token >> 5] & ~bit;
}

}  // namespace sailfin
