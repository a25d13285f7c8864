#pragma once

// The four lanes of a quad share a row of an MMA's operand or sums, a pair of columns each.

#include <cstdint>

#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

/// Lane t of a quad brings pair t of four vectors, and gets vector t, or the other way round.
__device__ __forceinline__ uint4 transpose_in_quad(std::uint32_t (&pairs)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const std::uint32_t other =
          __shfl_xor_sync(kAllLanes, is_upper ? pairs[low] : pairs[low | bit], bit);
      pairs[low] = is_upper ? other : pairs[low];
      pairs[low | bit] = is_upper ? pairs[low | bit] : other;
    }
  }
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

}  // namespace sailfin::cuda
