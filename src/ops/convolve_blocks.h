#pragma once

#include <cstdint>

#include "ops/column_slice.h"

namespace sailfin {

/// DFlash2's filter along the rows of each block, with zeros before its first:
///
///   output[i][c] = sum over taps t of (base[t][c] + deltas[i][t][c / group_size]) input[i - t][c]
struct ConvolveBlocksArgs {
  Matrix input;
  std::int32_t block_rows = 0;
  std::int32_t taps = 0;
  std::int32_t group_size = 0;
  const float* base = nullptr;
  ColumnSlice deltas;
  /// Apart from the input.
  Matrix output;
};

template <typename T>
SAILFIN_HOST_DEVICE inline void convolve_value(const ConvolveBlocksArgs& args, int row,
                                               int column) {
  const auto width = static_cast<int>(args.input.columns);
  const std::int64_t index = std::int64_t{row} * width + column;
  const T* const deltas = args.deltas.row<T>(row) + column / args.group_size;
  float sum = 0;
  for (std::int64_t tap = 0; tap < args.taps && tap <= row % args.block_rows; ++tap) {
    const auto delta = static_cast<float>(deltas[tap * (width / args.group_size)]);
    sum += (args.base[tap * width + column] + delta) *
           static_cast<float>(static_cast<const T*>(args.input.data)[index - tap * width]);
  }
  static_cast<T*>(args.output.data)[index] = static_cast<T>(sum);
}

}  // namespace sailfin
