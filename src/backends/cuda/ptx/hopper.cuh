#pragma once

// Hopper's barriers, clusters and bulk copies.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/ptx/ampere.cuh"

namespace sailfin::cuda {

inline constexpr int kWarpgroupSize = 128;
inline constexpr int kBarrierSize = 8;

/// The warp's index, in a way that tells the compiler that all its lanes agree.
__device__ __forceinline__ int uniform_warp_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x) / kWarpSize, 0);
}

/// True in one lane of a converged warp. The compiler then issues bulk copies without a loop.
__device__ __forceinline__ bool elect_one() {
  std::uint32_t is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_elected));
  return is_elected != 0;
}

__device__ __forceinline__ void init_barrier(SharedAddress barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Makes new barriers visible to the copy engine and to the cluster.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// Orders this thread's ordinary shared-memory accesses before those of wgmma and bulk copies.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void fence_async_proxy_if(bool condition) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p fence.proxy.async.shared::cta; }" ::"r"(
                   int{condition})
               : "memory");
}

__device__ __forceinline__ void arrive(SharedAddress barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// `barrier` may be from in_block(). It has no branch, which between two products would make the
/// compiler wait for the first.
__device__ __forceinline__ void arrive_in_cluster_if(bool condition, SharedAddress barrier) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::
          "r"(barrier),
      "r"(int{condition})
      : "memory");
}

/// Makes the phase wait for this thread's earlier copy_async() too. It is no arrival.
__device__ __forceinline__ void expect_copies(SharedAddress barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Arrives, and makes the phase wait for `bytes` of bulk copies too.
__device__ __forceinline__ void arrive_and_expect(SharedAddress barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended.
__device__ __forceinline__ void wait_for_phase(SharedAddress barrier, int parity) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      "@!p bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// Barrier 0 is that of __syncthreads.
__device__ __forceinline__ void sync_named(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void arrive_named(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// The halves of a barrier for all threads of the cluster. It does not order memory.
__device__ __forceinline__ void arrive_at_cluster_barrier() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void wait_at_cluster_barrier() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void sync_cluster_relaxed() {
  arrive_at_cluster_barrier();
  wait_at_cluster_barrier();
}

/// The same place in the shared memory of the cluster's block `rank`.
__device__ __forceinline__ SharedAddress in_block(SharedAddress address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// For a word that threads of the cluster poll with peek_word(). `target` is from in_block().
__device__ __forceinline__ void post_word(SharedAddress target, std::uint32_t word) {
  asm volatile("st.relaxed.cluster.shared::cluster.u32 [%0], %1;" ::"r"(target), "r"(word)
               : "memory");
}

__device__ __forceinline__ std::uint32_t peek_word(SharedAddress address) {
  std::uint32_t word;
  asm volatile("ld.relaxed.cluster.shared::cta.u32 %0, [%1];"
               : "=r"(word)
               : "r"(address)
               : "memory");
  return word;
}

/// Counts as 16 bytes of a bulk copy at `barrier`, which is in the same block as `target`.
__device__ __forceinline__ void send_in_cluster(SharedAddress target, const float* four,
                                                SharedAddress barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(target),
      "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]), "r"(barrier)
      : "memory");
}

/// Adds a pair of 16-bit values to one in global memory, without waiting for the result.
template <typename T>
__device__ __forceinline__ void add_pair(void* target, std::uint32_t pair) {
  if constexpr (kIsHalf<T>) {  // NOLINT(bugprone-branch-clone): it does not read asm
    asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(target), "r"(pair) : "memory");
  } else {
    asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(target), "r"(pair) : "memory");
  }
}

/// Stores four 8 x 8 matrices. Lane 8 * i + r gives the address of row r of matrix i.
__device__ __forceinline__ void store_matrices(SharedAddress row, const std::uint32_t (&in)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3])
               : "memory");
}

__device__ __forceinline__ void store_matrices_transposed(SharedAddress row,
                                                          const std::uint32_t (&in)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3])
               : "memory");
}

__device__ __forceinline__ void bulk_copy(SharedAddress target, const void* source, int bytes,
                                          SharedAddress barrier, std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], %4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier), "l"(policy)
      : "memory");
}

__device__ __forceinline__ void prefetch_to_l2(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Copies the box of `map` that starts at (row, column). What lies outside the tensor is zero.
__device__ __forceinline__ void load_box(SharedAddress target, const CUtensorMap& map, int row,
                                         int column, SharedAddress barrier, std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(&map), "r"(column), "r"(row), "r"(barrier), "l"(policy)
      : "memory");
}

/// The same, to the same place and barrier in each block of the cluster whose bit is in `ranks`.
__device__ __forceinline__ void multicast_box(SharedAddress target, const CUtensorMap& map, int row,
                                              int column, SharedAddress barrier,
                                              std::uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(ranks)
      : "memory");
}

/// A warpgroup gives registers back to the block, or takes them from it.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// A place in a ring of stages, with the parity of its barriers' current phase.
struct RingCursor {
  int stage = 0;
  int parity = 0;

  __device__ __forceinline__ void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

}  // namespace sailfin::cuda
