// One block for each output, on the ordinary cores. A ring and a split would take twice as
// long to start and to end.

#include "backends/cuda/gemm/thin_gemm.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kVectors = 2;
constexpr int kMostOutputs = 512;

template <typename T>
__global__ void __launch_bounds__(kMaxThreads) thin_gemm(const __grid_constant__ Product product) {
  release_successor();
  const std::int64_t row_vectors = product.weight.columns / kVectorSize;
  const auto load = [&](const Matrix& matrix, std::int64_t row, uint4(&vectors)[kVectors]) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int place = i * blockDim.x + threadIdx.x;
      vectors[i] = place < row_vectors
                       ? static_cast<const uint4*>(matrix.data)[row * row_vectors + place]
                       : uint4();
    }
  };
  uint4 weights[kVectors];
  uint4 inputs[kVectors];
  load(product.weight, blockIdx.x, weights);
  wait_for_predecessor();
  load(product.input, blockIdx.y, inputs);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    const Floats weight = unpack<T>(weights[i]);
    const Floats input = unpack<T>(inputs[i]);
    for (int j = 0; j < kVectorSize; ++j) sum += weight.at[j] * input.at[j];
  }
  sum = sum_block(sum);
  if (threadIdx.x > 0) return;
  const std::int64_t place = blockIdx.y * product.output.width + blockIdx.x;
  if (product.output.kind == OutputKind::kFloat32) {
    static_cast<float*>(product.output.data)[place] = sum;
  } else {
    static_cast<T*>(product.output.data)[place] = T(sum);
  }
}

}  // namespace

bool is_thin(const Product& product) {
  return product.operands == Operands::kDense && product.output.kind != OutputKind::kSwiGlu &&
         product.output.bias == nullptr &&
         product.output.width * product.output.tokens <= kMostOutputs &&
         product.weight.columns <= std::int64_t{kMaxThreads} * kVectors * kVectorSize;
}

void launch_thin_gemm(const Queue& queue, const Product& product) {
  const unsigned threads =
      round_up(ceil_div(product.weight.columns, kVectors * kVectorSize), kWarpSize);
  const Grid grid = {.blocks = static_cast<unsigned>(product.output.rows),
                     .threads = threads,
                     .layers = static_cast<unsigned>(product.output.tokens)};
  with_element(product.type, [&]<typename T>() { launch(queue, thin_gemm<T>, grid, product); });
}

}  // namespace sailfin::cuda
