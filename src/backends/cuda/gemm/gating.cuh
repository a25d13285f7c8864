#pragma once

#include "backends/cuda/ptx/element.cuh"
#include "ops/weights.h"

namespace sailfin::cuda {

/// `gating` should be among the kernel's parameters, where it takes no registers.
__device__ __forceinline__ float swiglu(const Gating& gating, float gate, float up) {
  gate = min_keeping_nan(gate, gating.limit);
  up = max_keeping_nan(min_keeping_nan(up, gating.limit), -gating.limit);
  const float logit = gating.alpha * gate;
  return __fdividef(gate, 1 + fast_exp2(-kLog2E * logit)) * (up + gating.up_offset);
}

}  // namespace sailfin::cuda
