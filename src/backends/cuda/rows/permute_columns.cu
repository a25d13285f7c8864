// output[row][k] = input[row][order[k]]. A thread gathers one vector.

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 512;

struct PermuteParams {
  const std::uint16_t* input;
  const int4* order;
  uint4* output;
  int row_vectors;
};

__global__ void __launch_bounds__(kThreads) permute_columns(const PermuteParams params) {
  release_successor();
  const unsigned row_blocks = ceil_div(params.row_vectors, kThreads);
  const std::int64_t row_start = std::int64_t{blockIdx.x / row_blocks} * params.row_vectors;
  const std::int64_t vector = blockIdx.x % row_blocks * kThreads + threadIdx.x;
  if (vector >= params.row_vectors) return;
  const int4 low = params.order[2 * vector];
  const int4 high = params.order[2 * vector + 1];
  wait_for_predecessor();
  const std::uint16_t* row = params.input + row_start * kVectorSize;
  const auto pair = [&](int first, int second) {
    return row[first] | std::uint32_t{row[second]} << 16;
  };
  params.output[row_start + vector] = {pair(low.x, low.y), pair(low.z, low.w), pair(high.x, high.y),
                                       pair(high.z, high.w)};
}

}  // namespace

void launch_permute_columns(const Queue& queue, const Matrix& input, const std::int32_t* order,
                            const Matrix& output) {
  const PermuteParams params = {
      static_cast<const std::uint16_t*>(input.data), reinterpret_cast<const int4*>(order),
      static_cast<uint4*>(output.data), static_cast<int>(input.columns / kVectorSize)};
  const unsigned blocks = input.rows * ceil_div(params.row_vectors, kThreads);
  launch(queue, permute_columns, {blocks, kThreads}, params);
}

}  // namespace sailfin::cuda
