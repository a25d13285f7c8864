// residual += partial; output = layer_norm(residual). One block holds one row in registers.

#include "backends/cuda/packed/packed.h"
#include "backends/cuda/plans/packed_limits.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kMostThreads = 1024;
/// Of each thread.
constexpr int kVectors = 2;
static_assert(kMostThreads * kVectors * kVectorSize >= kWidestLayerNorm, "a block holds any row");

template <typename T>
__global__ void __launch_bounds__(kMostThreads)
    add_layer_norm(const __grid_constant__ AddLayerNormArgs args) {
  release_successor();
  wait_for_predecessor();
  const int width = static_cast<int>(args.residual.columns);
  const auto row_of = [&](const Matrix& matrix) {
    return static_cast<uint4*>(matrix.data) + std::int64_t{blockIdx.x} * (width / kVectorSize);
  };
  const auto for_each_vector = [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int place = i * blockDim.x + threadIdx.x;
      if (place < width / kVectorSize) visit(i, place);
    }
  };

  const bool adds = args.partial.data != nullptr;
  uint4 residuals[kVectors];
  uint4 partials[kVectors] = {};
  for_each_vector([&](int i, int place) {
    residuals[i] = row_of(args.residual)[place];
    if (adds) partials[i] = row_of(args.partial)[place];
  });
  const LayerNorm& norm = args.norm;
  const bool keeps_sum = norm.scale == nullptr || args.output.data != args.residual.data;
  Floats values[kVectors];
  float sum = 0;
  for_each_vector([&](int i, int place) {
    values[i] = unpack<T>(residuals[i]);
    const Floats partial = unpack<T>(partials[i]);
    for (int j = 0; j < kVectorSize; ++j) {
      values[i].at[j] += partial.at[j];
      sum += values[i].at[j];
    }
    if (adds && keeps_sum) row_of(args.residual)[place] = pack<T>(values[i]);
  });
  if (norm.scale == nullptr) return;

  const float mean = sum_block(sum) / width;
  float squares = 0;
  for_each_vector([&](int i, int /*place*/) {
    for (float& value : values[i].at) {
      value -= mean;
      squares += value * value;
    }
  });
  __syncthreads();
  const float factor = rsqrtf(sum_block(squares) / width + norm.epsilon);
  for_each_vector([&](int i, int place) {
    const int first = place * kVectorSize;
    const Floats scales = load_floats(norm.scale + first);
    Floats output = norm.bias != nullptr ? load_floats(norm.bias + first) : Floats();
    for (int j = 0; j < kVectorSize; ++j) output.at[j] += values[i].at[j] * factor * scales.at[j];
    row_of(args.output)[place] = pack<T>(output);
  });
}

}  // namespace

void launch_add_layer_norm(const Queue& queue, const AddLayerNormArgs& args) {
  const Matrix& residual = args.residual;
  check_layer_norm_width(residual.columns);
  const unsigned threads = round_up(ceil_div(residual.columns / kVectorSize, kVectors), kWarpSize);
  with_element(residual.type, [&]<typename T>() {
    launch(queue, add_layer_norm<T>, {static_cast<unsigned>(residual.rows), threads}, args);
  });
}

}  // namespace sailfin::cuda
