#include "backends/cuda/rows/rows.h"

#include "core/error.h"

namespace sailfin::cuda {

void check_norm_width(std::int64_t width) {
  if (width <= kWidestNorm) return;
  fail("the model is {} wide, and the GPU kernels take up to {}; use --device cpu", width,
       kWidestNorm);
}

}  // namespace sailfin::cuda
