#pragma once

// Flags between GPUs, and between a GPU and the host. They need no atomics, which PCIe may lack.

#include <cstdint>

namespace sailfin::cuda {

/// After this block's earlier writes and reads, given a block-wide barrier before it.
__device__ __forceinline__ void store_release(std::uint32_t* flag, std::uint32_t value) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

/// Before this block's later reads and writes, given a block-wide barrier after it.
__device__ __forceinline__ std::uint32_t load_acquire(const std::uint32_t* flag) {
  std::uint32_t value;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

__device__ __forceinline__ std::int64_t nanoseconds_now() {
  std::int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

}  // namespace sailfin::cuda
