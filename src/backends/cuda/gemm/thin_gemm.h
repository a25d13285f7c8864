#pragma once

#include "backends/cuda/gemm/product.h"

namespace sailfin::cuda {

/// Whether it is a router's product for few tokens: so small that only latency counts.
bool is_thin(const Product& product);

void launch_thin_gemm(const Queue& queue, const Product& product);

}  // namespace sailfin::cuda
