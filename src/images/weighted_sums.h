#pragma once

// The inner loops of resizing, compiled for each instruction set.

#include <cstddef>
#include <cstdint>
#include <span>

namespace sailfin {

/// Of a weight's fraction. A sum of bytes times weights then fits in 32 bits.
inline constexpr int kWeightBits = 22;

/// The weights of a run of old pixels along one axis, which make a new one.
struct Run {
  std::int64_t first = 0;
  std::span<const std::int32_t> weights;
};

/// Makes a pixel of `target` from each run of a row's. It may read one byte past the row's last.
void sum_along_row(const std::uint8_t* row, std::span<const Run> runs, std::uint8_t* target);

/// Makes `target` from a run of `rows`, which are as long as it is.
void sum_rows(const std::uint8_t* rows, const Run& run, std::span<std::uint8_t> target);

}  // namespace sailfin
