// Puts the columns of an input in the order of its weight. A thread gathers one vector.

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 512;

struct PermuteParams {
  RowList input;
  const int4* orders;
  uint4* output;
  int row_vectors;
};

__device__ __forceinline__ void permute_vector(const PermuteParams& params, std::int64_t index,
                                               std::int64_t vector) {
  const RowList& input = params.input;
  const std::int64_t expert = input.experts == nullptr ? 0 : input.experts[index];
  const int4* order = params.orders + 2 * (expert * params.row_vectors + vector);
  const int4 low = order[0];
  const int4 high = order[1];
  wait_for_predecessor();
  const std::uint16_t* row =
      static_cast<const std::uint16_t*>(input.matrix.data) +
      (input.indices == nullptr ? index : input.indices[index]) * input.matrix.columns;
  const auto value = [&](int column) -> std::uint32_t {
    return column == kPaddingColumn ? 0 : row[column];
  };
  const auto pair = [&](int first, int second) { return value(first) | value(second) << 16; };
  params.output[index * params.row_vectors + vector] = {pair(low.x, low.y), pair(low.z, low.w),
                                                        pair(high.x, high.y), pair(high.z, high.w)};
}

__global__ void __launch_bounds__(kThreads)
    permute_columns(const __grid_constant__ PermuteParams params) {
  release_successor();
  const std::int64_t vector = blockIdx.y * kThreads + threadIdx.x;
  if (vector >= params.row_vectors) return;
  if (params.input.experts != nullptr) wait_for_predecessor();
  const int count = used_rows(params.input);
  for (int row = blockIdx.x; row < count; row += gridDim.x) permute_vector(params, row, vector);
}

}  // namespace

void launch_permute_columns(const Queue& queue, const RowList& input, const std::int32_t* orders,
                            const Matrix& output) {
  const PermuteParams params = {input, reinterpret_cast<const int4*>(orders),
                                static_cast<uint4*>(output.data),
                                static_cast<int>(output.columns / kVectorSize)};
  const unsigned row_blocks = ceil_div(params.row_vectors, kThreads);
  launch(queue, permute_columns,
         {.blocks = input.blocks(), .threads = kThreads, .layers = row_blocks}, params);
}

}  // namespace sailfin::cuda
