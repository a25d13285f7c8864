// The weighted sum as a kernel of its own. A thread takes one vector.

#include "backends/cuda/moe/combination.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "core/math.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;

struct CombineParams {
  Combination parts;
  uint4* output;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 6)
    combine(const __grid_constant__ CombineParams params) {
  release_successor();
  const int row_vectors = params.parts.row_vectors;
  const unsigned row_blocks = ceil_div(row_vectors, kThreads);
  const std::int64_t token = blockIdx.x / row_blocks;
  const int vector = blockIdx.x % row_blocks * kThreads + threadIdx.x;
  const Combiner combiner(params.parts, token);
  wait_for_predecessor();
  uint4 sum[1];
  combiner.sum<T>(vector, 0, sum);
  if (vector < row_vectors) params.output[token * row_vectors + vector] = sum[0];
}

}  // namespace

void launch_combine(const Queue& queue, const Combination& parts, const Matrix& output) {
  const CombineParams params = {parts, static_cast<uint4*>(output.data)};
  const unsigned blocks = output.rows * ceil_div(parts.row_vectors, kThreads);
  with_element(output.type,
               [&]<typename T>() { launch(queue, combine<T>, {blocks, kThreads}, params); });
}

}  // namespace sailfin::cuda
