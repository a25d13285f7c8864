#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/matrix.h"

namespace sailfin {

/// The same columns of each row of a matrix.
struct ColumnSlice {
  ColumnSlice() = default;
  ColumnSlice(const Matrix& whole) : matrix(whole), count(whole.columns) {}
  ColumnSlice(const Matrix& whole, std::int64_t first, std::int64_t count)
      : matrix(whole), first(first), count(count) {}

  /// Row `index` of each run of `block_rows` rows.
  static ColumnSlice of_blocks(const Matrix& whole, std::int64_t block_rows, std::int64_t index) {
    return {{whole.data, whole.type, whole.rows / block_rows, whole.columns * block_rows},
            index * whole.columns,
            whole.columns};
  }

  template <typename T>
  SAILFIN_HOST_DEVICE const T* row(std::int64_t index) const {
    return static_cast<const T*>(matrix.data) + index * matrix.columns + first;
  }

  Matrix matrix;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

}  // namespace sailfin
