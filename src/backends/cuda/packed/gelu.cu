// GELU as a pass of its own, and the 16-bit bias with which cuBLASLt fuses it.

#include <numbers>

#include "backends/cuda/packed/packed.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "core/math.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;
/// Of each thread, so that enough loads are under way.
constexpr int kVectors = 4;

struct GeluParams {
  uint4* values;
  std::int64_t vectors;
};

template <Gelu kGelu>
__device__ __forceinline__ float gelu_of(float x) {
  if constexpr (kGelu == Gelu::kErf) {
    return 0.5F * x * (1 + erff(x * (1 / std::numbers::sqrt2_v<float>)));
  } else {
    constexpr Gating kGating = kGeluGating;
    return x * fast_sigmoid(x * fmaf(x * kGating.cubic, x, kGating.alpha));
  }
}

template <typename T, Gelu kGelu>
__global__ void __launch_bounds__(kThreads) apply_gelu(const GeluParams params) {
  release_successor();
  wait_for_predecessor();
  // From the end, where the product's latest results are still in L2.
  const std::int64_t block = gridDim.x - 1 - blockIdx.x;
  const auto place = [&](int i) { return (block * kVectors + i) * kThreads + threadIdx.x; };
  uint4 vectors[kVectors];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (place(i) < params.vectors) vectors[i] = params.values[place(i)];
  }
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (place(i) >= params.vectors) return;
    Floats values = unpack<T>(vectors[i]);
    for (float& value : values.at) value = gelu_of<kGelu>(value);
    params.values[place(i)] = pack<T>(values);
  }
}

}  // namespace

void launch_gelu(const Queue& queue, Gelu gelu, const Matrix& values) {
  const GeluParams params = {static_cast<uint4*>(values.data),
                             values.rows * values.columns / kVectorSize};
  const unsigned blocks = ceil_div(params.vectors, kThreads * kVectors);
  with_element(values.type, [&]<typename T>() {
    launch(queue, gelu == Gelu::kErf ? apply_gelu<T, Gelu::kErf> : apply_gelu<T, Gelu::kTanh>,
           {blocks, kThreads}, params);
  });
}

}  // namespace sailfin::cuda
