#pragma once

#include <cuda.h>

#include "core/matrix.h"

namespace sailfin::cuda {

/// Lets TMA copy boxes of `box_rows` rows by kBoxRowBytes of a matrix, swizzled for tensor
/// cores. A box that reaches past the last row is much slower than one that does not.
CUtensorMap map_boxes(const Matrix& matrix, int box_rows);

}  // namespace sailfin::cuda
