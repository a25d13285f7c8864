#pragma once

// Asynchronous copies and warp-wide matrix instructions. Shared memory is named by 32-bit address.

#include <cstdint>

#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {

using SharedAddress = std::uint32_t;

__device__ __forceinline__ SharedAddress shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ __forceinline__ uint4 load_shared(SharedAddress address) {
  uint4 vector;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
               : "r"(address)
               : "memory");
  return vector;
}

__device__ __forceinline__ std::uint32_t load_shared_word(SharedAddress address) {
  std::uint32_t word;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

/// bits & mask | set, in one instruction. The compiler takes two if both are constants.
__device__ __forceinline__ std::uint32_t mask_and_set(std::uint32_t bits, std::uint32_t mask,
                                                      std::uint32_t set) {
  std::uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(set));
  return result;
}

__device__ __forceinline__ void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void store_shared(SharedAddress address, const uint4& vector) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(vector.x),
               "r"(vector.y), "r"(vector.z), "r"(vector.w)
               : "memory");
}

/// Starts to copy 16 bytes past L1. Without `is_real`, nothing is read and zeros are written.
__device__ __forceinline__ void copy_async(SharedAddress target, const void* source, bool is_real) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(is_real ? 16 : 0)
               : "memory");
}

/// The same for 8 bytes.
__device__ __forceinline__ void copy_pair_async(SharedAddress target, const float* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(target), "l"(source) : "memory");
}

// These two have no branch, which would keep the compiler from interleaving the code around them.
__device__ __forceinline__ void copy_async_if(bool condition, SharedAddress target,
                                              const void* source, bool is_real) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }" ::
          "r"(target),
      "l"(source), "r"(is_real ? 16 : 0), "r"(int{condition})
      : "memory");
}

__device__ __forceinline__ void store_global_if(bool condition, uint4* target,
                                                const uint4& vector) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(
          target),
      "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w), "r"(int{condition})
      : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;"); }

/// Waits until at most kPending of this thread's committed groups of copies are under way.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Loads four 8 x 8 matrices. Lane 8 * i + r gives the address of row r of matrix i.
__device__ __forceinline__ void load_matrices(std::uint32_t (&out)[4], SharedAddress row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(std::uint32_t (&out)[4],
                                                         SharedAddress row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(row)
               : "memory");
}

/// Transposes an 8 x 8 matrix, of which lane l holds columns 2 * (l % 4) and the next of row l / 4.
__device__ __forceinline__ std::uint32_t transpose_matrix(std::uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// sum[16 x 8] += a[16 x 16] * b[16 x 8]
template <typename T>
__device__ __forceinline__ void mma(float* sum, const std::uint32_t (&a)[4], std::uint32_t b_low,
                                    std::uint32_t b_high) {
#define SAILFIN_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (kIsHalf<T>) {  // NOLINT(bugprone-branch-clone): it does not read asm
    SAILFIN_MMA("f16");
  } else {
    SAILFIN_MMA("bf16");
  }
#undef SAILFIN_MMA
}

/// For the compiler alone: keeps it from moving uses of the sums across a wait or a fence.
template <int kCount>
__device__ __forceinline__ void pin_registers(float (&sums)[kCount]) {
#pragma unroll
  // NOLINTNEXTLINE(modernize-loop-convert): with iterators, nvcc may put the sums in local memory.
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

__device__ __forceinline__ void pin_registers(std::uint32_t (&four)[4]) {
  asm volatile("" : "+r"(four[0]), "+r"(four[1]), "+r"(four[2]), "+r"(four[3])::"memory");
}

/// For the compiler alone: what depends on the result is not moved out of a loop, where it would
/// take registers throughout.
__device__ __forceinline__ int recomputed(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// An L2 policy for data that is read once.
__device__ __forceinline__ std::uint64_t evict_first_policy() {
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ __forceinline__ std::uint64_t evict_normal_policy() {
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// Adds one, after this block's earlier writes and before its later reads, given a block-wide
/// barrier on each side.
__device__ __forceinline__ int count_arrival(int* counter) {
  int earlier;
  asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;"
               : "=r"(earlier)
               : "l"(counter)
               : "memory");
  return earlier;
}

/// Polls such a counter.
__device__ __forceinline__ int load_acquired(const int* counter) {
  int count;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

/// Waits until all `count` parties have come, with the same ordering. Each meeting adds kRound to
/// the counter, so it needs no reset.
__device__ __forceinline__ void meet(int* counter, int party, int count) {
  constexpr unsigned kRound = 16;
  const unsigned share = party == 0 ? kRound - (count - 1) : 1;
  unsigned earlier;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(share)
               : "memory");
  for (unsigned now = earlier + share; now / kRound == earlier / kRound;) {
    now = load_acquired(counter);
  }
}

}  // namespace sailfin::cuda
