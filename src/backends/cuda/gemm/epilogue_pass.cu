#include "backends/cuda/gemm/cublas.h"
#include "backends/cuda/gemm/gating.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "core/math.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;
static_assert(kGateRun == kVectorSize, "vectors of the product alternate between gate and up");

struct PassParams {
  const uint4* product;
  const float* bias;
  uint4* output;
  int row_vectors;
  GatingTerms gating;
};

template <typename T, bool kIsGated>
__global__ void __launch_bounds__(kThreads) epilogue_pass(const PassParams params) {
  constexpr int kInputs = kIsGated ? 2 : 1;
  release_successor();
  wait_for_predecessor();
  const unsigned row_blocks = ceil_div(params.row_vectors, kThreads);
  const std::int64_t row = blockIdx.x / row_blocks;
  const std::int64_t vector = blockIdx.x % row_blocks * kThreads + threadIdx.x;
  if (vector >= params.row_vectors) return;
  const std::int64_t place = row * params.row_vectors + vector;
  Floats values[kInputs];
  for (int input = 0; input < kInputs; ++input) {
    values[input] = unpack<T>(params.product[place * kInputs + input]);
    if (params.bias == nullptr) continue;
    const Floats bias = load_floats(params.bias + (vector * kInputs + input) * kVectorSize);
    for (int i = 0; i < kVectorSize; ++i) values[input].at[i] += bias.at[i];
  }
  if constexpr (kIsGated) {
    for (int i = 0; i < kVectorSize; ++i)
      values[0].at[i] = swiglu(params.gating, values[0].at[i], values[1].at[i]);
  }
  params.output[place] = pack<T>(values[0]);
}

}  // namespace

void launch_epilogue_pass(const Queue& queue, const Matrix& product, const PackedWeight& weight,
                          const Matrix& output) {
  const PassParams params = {
      static_cast<const uint4*>(product.data), weight.bias(), static_cast<uint4*>(output.data),
      static_cast<int>(output.columns / kVectorSize), GatingTerms::of(weight.gating)};
  const unsigned blocks = output.rows * ceil_div(params.row_vectors, kThreads);
  const bool is_gated = output.columns < product.columns;
  with_element(output.type, [&]<typename T>() {
    launch(queue, is_gated ? epilogue_pass<T, true> : epilogue_pass<T, false>, {blocks, kThreads},
           params);
  });
}

}  // namespace sailfin::cuda
