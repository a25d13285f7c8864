#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "ops/sampling.h"
#include "raw_kernels.h"

namespace sailfin::bench {
namespace {

constexpr std::size_t kReadBytes = std::size_t{112} << 20;
constexpr int kThreads = 256;
constexpr int kLoads = 4;
constexpr std::size_t kBlockVectors = std::size_t{kThreads} * kLoads;

__device__ unsigned sink;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void __launch_bounds__(kThreads) stream_read(const uint4* source) {
  cuda::release_successor();
  uint4 loaded[kLoads];
  for (std::size_t i = 0; i < kLoads; ++i) {
    loaded[i] = __ldcs(source + blockIdx.x * kBlockVectors + i * kThreads + threadIdx.x);
  }
  unsigned digest = 0;
  for (const uint4& vector : loaded) digest ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  if (digest == 1) sink = digest;  // Keeps the loads from being optimized away.
}

template <typename Pair>
__global__ void fill(Pair* pairs, std::size_t count, float bound) {
  const std::size_t index = std::size_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= count) return;
  const std::uint64_t bits = random_bits(count, index);
  const float scale = bound * 0x1p-15F;
  const float2 values = {static_cast<std::int16_t>(bits) * scale,
                         static_cast<std::int16_t>(bits >> 16) * scale};
  if constexpr (sizeof(Pair) == 2) {
    pairs[index] = __nv_cvt_float2_to_fp8x2(values, __NV_SATFINITE, __NV_E4M3);
  } else {
    pairs[index] = cuda::pack<__nv_bfloat16>(values.x, values.y);
  }
}

template <typename Pair>
void fill_pairs(void* memory, std::size_t bytes, float bound) {
  const std::size_t count = bytes / sizeof(Pair);
  fill<<<ceil_div(count, kThreads), kThreads>>>(static_cast<Pair*>(memory), count, bound);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
}

}  // namespace

double measure_bandwidth(const void* memory, std::size_t bytes) {
  constexpr int kReads = 512;
  constexpr int kRounds = 7;
  cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {.gridDim = kReadBytes / sizeof(uint4) / kBlockVectors,
                               .blockDim = kThreads,
                               .attrs = &overlap,
                               .numAttrs = 1};
  check(cudaStreamCreateWithFlags(&config.stream, cudaStreamNonBlocking));
  double seconds[kRounds];
  for (double& round : seconds) {
    const auto start = std::chrono::steady_clock::now();
    for (int read = 0; read < kReads; ++read) {
      const std::size_t first = read % (bytes / kReadBytes) * (kReadBytes / sizeof(uint4));
      check(cudaLaunchKernelEx(&config, stream_read, static_cast<const uint4*>(memory) + first));
    }
    check(cudaStreamSynchronize(config.stream));
    round = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  check(cudaStreamDestroy(config.stream));
  std::sort(seconds, seconds + kRounds);
  return double{kReads} * kReadBytes / seconds[kRounds / 2];
}

void fill_random(void* memory, std::size_t bytes, float bound) {
  fill_pairs<std::uint32_t>(memory, bytes, bound);
}

void fill_random_fp8(void* memory, std::size_t bytes, float bound) {
  fill_pairs<std::uint16_t>(memory, bytes, bound);
}

}  // namespace sailfin::bench
