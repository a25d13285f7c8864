#include "backends/cuda/gemm/cublas.h"
#include "backends/cuda/gemm/gating.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "core/math.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;
static_assert(kGateRun == kVectorSize, "vectors of the sums alternate between gate and up");

struct PassParams {
  const void* sums;
  Product product;
  bool scales;
};

/// Vector number `index` of a token's sums, with its scales and its bias.
template <typename T>
__device__ __forceinline__ Floats finished_sums(const PassParams& params, std::int64_t token,
                                                std::int64_t index) {
  const Product& product = params.product;
  const std::int64_t place = token * (product.output.rows / kVectorSize) + index;
  Floats values = product.output.kind == OutputKind::kFloat32
                      ? load_floats(static_cast<const float*>(params.sums) + place * kVectorSize)
                      : unpack<T>(static_cast<const uint4*>(params.sums)[place]);
  if (params.scales) {
    const Floats rows = load_floats(product.weight_scales + index * kVectorSize);
    const float factor = product.token_scales[token] * kUnscaledUnit;
    for (int i = 0; i < kVectorSize; ++i) values.at[i] *= rows.at[i] * factor;
  }
  if (product.output.bias == nullptr) return values;
  const Floats bias = load_floats(product.output.bias + index * kVectorSize);
  for (int i = 0; i < kVectorSize; ++i) values.at[i] += bias.at[i];
  return values;
}

template <typename T, bool kIsGated>
__global__ void __launch_bounds__(kThreads)
    epilogue_pass(const __grid_constant__ PassParams params) {
  const GemmOutput& output = params.product.output;
  release_successor();
  wait_for_predecessor();
  const std::int64_t token = blockIdx.x;
  const std::int64_t vector = blockIdx.y * kThreads + threadIdx.x;
  if (vector * kVectorSize >= output.width) return;
  Floats values = finished_sums<T>(params, token, kIsGated ? 2 * vector : vector);
  if constexpr (kIsGated) {
    const Floats up = finished_sums<T>(params, token, 2 * vector + 1);
    for (int i = 0; i < kVectorSize; ++i)
      values.at[i] = swiglu(output.gating, values.at[i], up.at[i]);
  }
  const std::int64_t place = token * (output.width / kVectorSize) + vector;
  if (!kIsGated && output.kind == OutputKind::kFloat32) {
    static_cast<Floats*>(output.data)[place] = values;
  } else {
    static_cast<uint4*>(output.data)[place] = pack<T>(values);
  }
}

}  // namespace

void launch_epilogue_pass(const Queue& queue, const Product& product, const Matrix& sums,
                          bool scales) {
  const GemmOutput& output = product.output;
  const PassParams params = {sums.data, product, scales};
  const Grid grid = {
      .blocks = static_cast<unsigned>(output.tokens),
      .threads = kThreads,
      .layers = static_cast<unsigned>(ceil_div(output.width, kThreads * kVectorSize))};
  const bool is_gated = output.kind == OutputKind::kSwiGlu;
  with_element(product.type, [&]<typename T>() {
    launch(queue, is_gated ? epilogue_pass<T, true> : epilogue_pass<T, false>, grid, params);
  });
}

}  // namespace sailfin::cuda
