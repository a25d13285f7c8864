#include "link_kernel.h"

#include <cstdint>

#include "backends/cuda/ptx/system_scope.cuh"

namespace sailfin::bench {
namespace {

constexpr int kBlocks = 16;
constexpr int kThreads = 1024;
constexpr int kVectorsAtOnce = 8;
constexpr std::size_t kRoundVectors = std::size_t{kBlocks} * kThreads * kVectorsAtOnce;
/// So that no block of a product or of attention fits beside one.
constexpr int kSharedBytes = 200 * 1024;

__global__ void __launch_bounds__(kThreads)
    hold_and_copy(uint4* memory, std::size_t half_rounds, std::size_t rounds, std::uint64_t time) {
  const std::int64_t end = cuda::nanoseconds_now() + static_cast<std::int64_t>(time);
  for (std::size_t round = 0; round < rounds; ++round) {
    uint4* const source = memory + round % half_rounds * kRoundVectors +
                          std::size_t{blockIdx.x} * kThreads * kVectorsAtOnce + threadIdx.x;
    uint4* const target = source + half_rounds * kRoundVectors;
    uint4 vectors[kVectorsAtOnce];
#pragma unroll
    for (std::size_t i = 0; i < kVectorsAtOnce; ++i) vectors[i] = __ldcs(source + i * kThreads);
#pragma unroll
    for (std::size_t i = 0; i < kVectorsAtOnce; ++i) __stcs(target + i * kThreads, vectors[i]);
  }
  if (threadIdx.x > 0) return;
  while (cuda::nanoseconds_now() < end) __nanosleep(200);
}

}  // namespace

void occupy_link(cudaStream_t stream, std::span<std::byte> scratch, std::size_t bytes,
                 double seconds) {
  constexpr std::size_t kRoundBytes = kRoundVectors * sizeof(uint4);
  cudaFuncSetAttribute(hold_and_copy, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  hold_and_copy<<<kBlocks, kThreads, kSharedBytes, stream>>>(
      reinterpret_cast<uint4*>(scratch.data()), scratch.size() / 2 / kRoundBytes,
      bytes / kRoundBytes, static_cast<std::uint64_t>(seconds * 1e9));
}

}  // namespace sailfin::bench
