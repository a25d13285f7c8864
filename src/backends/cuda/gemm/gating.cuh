#pragma once

#include "backends/cuda/gemm/gating.h"
#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

/// `gating` should be among the kernel's parameters, where it takes no registers.
__device__ __forceinline__ float swiglu(const GatingTerms& gating, float gate, float up) {
  gate = min_keeping_nan(gate, gating.limit);
  up = max_keeping_nan(min_keeping_nan(up, gating.limit), -gating.limit);
  const float power = gate * fmaf(gate * gating.cubic, gate, gating.linear);
  return __fdividef(gate, 1 + fast_exp2(power)) * (up + gating.up_offset);
}

}  // namespace sailfin::cuda
