#pragma once

#include <cstdint>

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/ptx/ampere.cuh"

namespace sailfin::cuda {

/// One warp starts to copy 32 queries to rows `first` on of a buffer in the cache's layout. Each
/// lane finds one of them, because that takes a division. The addresses of kAtOnce copies are ready
/// before the call of `wait`, so a high count shortens the time after it, and costs registers.
template <int kDim, int kAtOnce, typename Wait>
__device__ __forceinline__ void gather_queries(SharedAddress buffer, int first,
                                               const void* own_head, const Wait& wait) {
  using Layout = HeadLayout<kDim>;
  constexpr int kRowsEach = kWarpSize / Layout::kTokenVectors;
  // Lanes that are left over repeat the first ones' copies.
  const int lane = threadIdx.x % kWarpSize % (kRowsEach * Layout::kTokenVectors);
  const int vector = lane % Layout::kTokenVectors;
  const auto address = reinterpret_cast<std::uintptr_t>(own_head);
#pragma unroll 1
  for (int done = 0; done < kWarpSize; done += kAtOnce * kRowsEach) {
    const int row = done + lane / Layout::kTokenVectors;
    const uint4* sources[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      sources[i] =
          reinterpret_cast<const uint4*>(__shfl_sync(kAllLanes, address, row + i * kRowsEach)) +
          vector;
    }
    if (done == 0) wait();
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      copy_async(buffer + Layout::offset(first + row + i * kRowsEach, vector), sources[i], true);
    }
  }
}

}  // namespace sailfin::cuda
