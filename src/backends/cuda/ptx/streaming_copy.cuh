#pragma once

#include "backends/cuda/ptx/ampere.cuh"

namespace sailfin::cuda {

/// As copy_async(), for data that is read once. `target` must derive from stream_target().
__device__ __forceinline__ void stream_async(SharedAddress target, const void* source,
                                             bool is_real) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target),
               "l"(source), "r"(is_real ? 16 : 0), "l"(evict_first_policy())
               : "memory");
}

/// For the compiler alone. If it keeps a part of such an address in a uniform register, it writes
/// an illegal instruction for Hopper.
__device__ __forceinline__ SharedAddress stream_target(SharedAddress address) {
  return __shfl_sync(kAllLanes, address, threadIdx.x % kWarpSize);
}

}  // namespace sailfin::cuda
