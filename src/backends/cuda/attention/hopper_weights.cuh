#pragma once

// The product of a block's weights with its values, on wgmma. A step covers 16 keys.

#include <cstdint>

#include "backends/cuda/attention/online_softmax.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {

template <typename T, int kSteps>
__device__ __forceinline__ void pack_all_weights(const float (&scores)[8 * kSteps],
                                                 std::uint32_t (&weights)[kSteps][4]) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): registers.
    pack_weights<T>(&scores[8 * step], weights[step]);
  }
}

/// Commits one group of products. `values` describes keys in `Layout`.
template <typename T, typename Layout, int kSums, int kSteps>
__device__ __forceinline__ void issue_weighted_values(float (&output)[kSums],
                                                      std::uint32_t (&weights)[kSteps][4],
                                                      std::uint64_t values, bool accumulates) {
  begin_products();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    wgmma<T, 1>(output, weights[step], advance_operand(values, 2 * step * Layout::kOctetBytes),
                step > 0 || accumulates);
  }
  commit_products();
}

}  // namespace sailfin::cuda
