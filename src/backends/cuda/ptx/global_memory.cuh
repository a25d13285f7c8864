#pragma once

// Requests to L2 that a thread does not wait for.

#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

inline constexpr int kLineBytes = 128;

__device__ __forceinline__ void prefetch_line_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Adds a vector of 16-bit values to one in global memory. Only Hopper has the instruction.
template <typename T>
__device__ __forceinline__ void add_vector([[maybe_unused]] uint4* target,
                                           [[maybe_unused]] const uint4& vector) {
#if __CUDA_ARCH__ >= 900
#define SAILFIN_ADD_VECTOR(type)                                                         \
  asm volatile("red.global.add.noftz.v4." type " [%0], {%1, %2, %3, %4};" ::"l"(target), \
               "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w)                \
               : "memory")
  if constexpr (kIsHalf<T>) {  // NOLINT(bugprone-branch-clone): it does not read asm
    SAILFIN_ADD_VECTOR("f16x2");
  } else {
    SAILFIN_ADD_VECTOR("bf16x2");
  }
#undef SAILFIN_ADD_VECTOR
#else
  __trap();
#endif
}

}  // namespace sailfin::cuda
