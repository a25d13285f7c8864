#pragma once

// Warpgroup matrix products: sums[64 x N] += a[64 x 16] * b[16 x N], with N / 2 sums in a thread.
// Warp w holds rows 16 w to 16 w + 15. Of each 8 columns j, lane l holds
//   sums[4 j], sums[4 j + 1]       row l / 4,      columns 8 j + 2 (l % 4) and the next
//   sums[4 j + 2], sums[4 j + 3]   row l / 4 + 8,  the same columns

#include <algorithm>
#include <cstdint>

#include "backends/cuda/plans/gemm_plan.h"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda {

/// In place of a 16-bit type: E4M3 operands, of which a product sums 32 columns.
struct Fp8;

/// Describes an operand in swizzled shared memory. `stride` leads from an atom to that of the next
/// eight rows, and `side_stride` to that of the next 128 bytes of the same rows.
__device__ __forceinline__ std::uint64_t describe_operand(SharedAddress start, int stride,
                                                          int side_stride = 16) {
  constexpr std::uint64_t kSwizzle128 = std::uint64_t{1} << 62;
  constexpr SharedAddress kAddressMask = 0x3'FFFF;
  return (start & kAddressMask) >> 4 | static_cast<std::uint64_t>(side_stride >> 4) << 16 |
         static_cast<std::uint64_t>(stride >> 4) << 32 | kSwizzle128;
}

/// The address is in the low word and never carries, which spares a 64-bit addition.
__device__ __forceinline__ std::uint64_t advance_operand(std::uint64_t operand, int bytes) {
  const std::uint32_t low = static_cast<std::uint32_t>(operand) + (bytes >> 4);
  return (operand & 0xFFFF'FFFF'0000'0000) | low;
}

__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Inline assembly has no loops, so the lists of registers are spelled out.
// clang-format off
#define SAILFIN_NAMES_4 "%0, %1, %2, %3"
#define SAILFIN_NAMES_8 SAILFIN_NAMES_4 ", %4, %5, %6, %7"
#define SAILFIN_NAMES_16 SAILFIN_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SAILFIN_NAMES_32 SAILFIN_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23" \
  ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SAILFIN_NAMES_36 SAILFIN_NAMES_32 ", %32, %33, %34, %35"
#define SAILFIN_NAMES_40 SAILFIN_NAMES_36 ", %36, %37, %38, %39"
#define SAILFIN_NAMES_48 SAILFIN_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define SAILFIN_NAMES_64 SAILFIN_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55" \
  ", %56, %57, %58, %59, %60, %61, %62, %63"
#define SAILFIN_NAMES_96 SAILFIN_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71" \
  ", %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87" \
  ", %88, %89, %90, %91, %92, %93, %94, %95"
#define SAILFIN_NAMES_128 SAILFIN_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103" \
  ", %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"
#define SAILFIN_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SAILFIN_SUMS_8(i) SAILFIN_SUMS_4(i), SAILFIN_SUMS_4((i) + 4)
#define SAILFIN_SUMS_16(i) SAILFIN_SUMS_8(i), SAILFIN_SUMS_8((i) + 8)
#define SAILFIN_SUMS_32(i) SAILFIN_SUMS_16(i), SAILFIN_SUMS_16((i) + 16)
#define SAILFIN_SUMS_36(i) SAILFIN_SUMS_32(i), SAILFIN_SUMS_4((i) + 32)
#define SAILFIN_SUMS_40(i) SAILFIN_SUMS_32(i), SAILFIN_SUMS_8((i) + 32)
#define SAILFIN_SUMS_48(i) SAILFIN_SUMS_32(i), SAILFIN_SUMS_16((i) + 32)
#define SAILFIN_SUMS_64(i) SAILFIN_SUMS_32(i), SAILFIN_SUMS_32((i) + 32)
#define SAILFIN_SUMS_96(i) SAILFIN_SUMS_64(i), SAILFIN_SUMS_32((i) + 64)
#define SAILFIN_SUMS_128(i) SAILFIN_SUMS_64(i), SAILFIN_SUMS_64((i) + 64)

#define SAILFIN_WGMMA(type, n, count, flag, operands, ...)                               \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag ", 0;"                             \
               "wgmma.mma_async.sync.aligned.m64n" #n type                               \
               " {" SAILFIN_NAMES_##count "}, " operands "; }"                           \
               : SAILFIN_SUMS_##count(0) : "r"(int{accumulates}), __VA_ARGS__)

#define SAILFIN_WGMMA_EITHER(...)                    \
  if constexpr (kIsHalf<T>) { /* NOLINT(bugprone-branch-clone): it does not read asm */ \
    SAILFIN_WGMMA("k16.f32.f16.f16", __VA_ARGS__);   \
  } else {                                           \
    SAILFIN_WGMMA("k16.f32.bf16.bf16", __VA_ARGS__); \
  }

/// Both operands are in shared memory, with the 16 values that are summed side by side.
#define SAILFIN_SHARED_PRODUCT(n, count, flag, a_and_b)                                    \
  template <typename T>                                                                    \
  __device__ __forceinline__ void wgmma(float (&sums)[count], std::uint64_t a,             \
                                        std::uint64_t b, bool accumulates) {               \
    if constexpr (std::is_same_v<T, Fp8>) {                                                \
      SAILFIN_WGMMA("k32.f32.e4m3.e4m3", n, count, flag, a_and_b ", p, 1, 1", "l"(a),      \
                    "l"(b));                                                               \
    } else {                                                                               \
      SAILFIN_WGMMA_EITHER(n, count, flag, a_and_b ", p, 1, 1, 0, 0", "l"(a), "l"(b))      \
    }                                                                                      \
  }

/// `a` is in registers. With kTransposed, the rows of b in shared memory are what is summed over.
#define SAILFIN_REGISTER_PRODUCT(n, count, flag, a_and_b, transposed)                      \
  template <typename T, int kTransposed>                                                   \
  __device__ __forceinline__ void wgmma(float (&sums)[count], const std::uint32_t (&a)[4], \
                                        std::uint64_t b, bool accumulates) {               \
    SAILFIN_WGMMA_EITHER(n, count, flag, a_and_b ", p, 1, 1, " transposed, "r"(a[0]),      \
                         "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kTransposed))        \
  }

SAILFIN_SHARED_PRODUCT(16, 8, "%8", "%9, %10")
SAILFIN_SHARED_PRODUCT(32, 16, "%16", "%17, %18")
SAILFIN_SHARED_PRODUCT(64, 32, "%32", "%33, %34")
SAILFIN_SHARED_PRODUCT(96, 48, "%48", "%49, %50")
SAILFIN_SHARED_PRODUCT(128, 64, "%64", "%65, %66")
SAILFIN_SHARED_PRODUCT(192, 96, "%96", "%97, %98")
SAILFIN_SHARED_PRODUCT(256, 128, "%128", "%129, %130")
SAILFIN_REGISTER_PRODUCT(8, 4, "%4", "{%5, %6, %7, %8}, %9", "%10")
SAILFIN_REGISTER_PRODUCT(16, 8, "%8", "{%9, %10, %11, %12}, %13", "%14")
SAILFIN_REGISTER_PRODUCT(32, 16, "%16", "{%17, %18, %19, %20}, %21", "%22")
SAILFIN_REGISTER_PRODUCT(64, 32, "%32", "{%33, %34, %35, %36}, %37", "%38")
SAILFIN_REGISTER_PRODUCT(72, 36, "%36", "{%37, %38, %39, %40}, %41", "%42")
SAILFIN_REGISTER_PRODUCT(80, 40, "%40", "{%41, %42, %43, %44}, %45", "%46")
SAILFIN_REGISTER_PRODUCT(96, 48, "%48", "{%49, %50, %51, %52}, %53", "%54")
SAILFIN_REGISTER_PRODUCT(128, 64, "%64", "{%65, %66, %67, %68}, %69", "%70")
SAILFIN_REGISTER_PRODUCT(192, 96, "%96", "{%97, %98, %99, %100}, %101", "%102")
SAILFIN_REGISTER_PRODUCT(256, 128, "%128", "{%129, %130, %131, %132}, %133", "%134")
// clang-format on

/// The sums of kColumns columns, from column kFirst on.
template <int kColumns, int kFirst = 0, int kSums>
__device__ __forceinline__ auto& sums_of(float (&sums)[kSums]) {
  static_assert(kFirst + kColumns <= 2 * kSums, "a thread has a sum for every other column");
  return reinterpret_cast<float(&)[kColumns / 2]>(sums[kFirst / 2]);
}

/// Queues the products of one swizzled box of each operand, as a group.
template <typename T, int kSums>
__device__ __forceinline__ void issue_box(float (&sums)[kSums], std::uint64_t a, std::uint64_t b,
                                          bool accumulates) {
  begin_products();
#pragma unroll
  for (int bytes = 0; bytes < kBoxRowBytes; bytes += 32) {
    constexpr int kWidth = std::min(2 * kSums, kWidestTile);
    wgmma<T>(sums_of<kWidth>(sums), advance_operand(a, bytes), advance_operand(b, bytes),
             bytes > 0 || accumulates);
    if constexpr (2 * kSums > kWidth) {
      wgmma<T>(sums_of<2 * kSums - kWidth, kWidth>(sums), advance_operand(a, bytes),
               advance_operand(b, bytes + kWidth * kBoxRowBytes), bytes > 0 || accumulates);
    }
  }
  commit_products();
}

}  // namespace sailfin::cuda
