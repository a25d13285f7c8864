#pragma once

// For kernels that write the KV cache.

#include "backends/cuda/ptx/fp8.cuh"

namespace sailfin::cuda {

/// One vector of an FP8 head.
__device__ __forceinline__ uint4 interleave_codes(const Floats& low, const Floats& high,
                                                  float factor) {
  const auto pair = [&](int i) { return float2{low.at[i] * factor, high.at[i] * factor}; };
  return {pack_codes(pair(0), pair(1)), pack_codes(pair(2), pair(3)), pack_codes(pair(4), pair(5)),
          pack_codes(pair(6), pair(7))};
}

template <typename T>
__device__ __forceinline__ bool is_finite(const uint4& vector) {
  const Floats numbers = unpack<T>(vector);
  bool all = true;
  for (int i = 0; i < kVectorSize; ++i) all &= isfinite(numbers.at[i]);
  return all;
}

}  // namespace sailfin::cuda
