#pragma once

// Plain loads from the shared memory of a cluster's other blocks. Before Hopper a cluster is one
// block.

namespace sailfin::cuda {

/// A barrier for all threads of the cluster, after which each sees what the others wrote.
__device__ __forceinline__ void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
  __syncthreads();
#endif
}

/// The same variable in the cluster's block `rank`.
template <typename T>
__device__ __forceinline__ const T* of_block(const T* shared, [[maybe_unused]] unsigned rank) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
#endif
  return shared;
}

}  // namespace sailfin::cuda
