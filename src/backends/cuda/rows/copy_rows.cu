#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kVectorsAtOnce = 4;

struct CopyParams {
  RowList input;
  uint4* output;
  std::int64_t row_vectors;
};

__device__ __forceinline__ void copy_row(const CopyParams& params, std::int64_t row) {
  const std::int32_t index = params.input.indices == nullptr ? row : params.input.indices[row];
  const bool is_present = index >= 0 && index < params.input.matrix.rows;
  const uint4* source =
      static_cast<const uint4*>(params.input.matrix.data) + index * params.row_vectors;
  uint4* target = params.output + row * params.row_vectors;
  for (int first = threadIdx.x; first < params.row_vectors; first += kVectorsAtOnce * blockDim.x) {
    uint4 vectors[kVectorsAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kVectorsAtOnce; ++i) {
      const int place = first + i * blockDim.x;
      if (is_present && place < params.row_vectors) vectors[i] = source[place];
    }
#pragma unroll
    for (int i = 0; i < kVectorsAtOnce; ++i) {
      if (first + i * blockDim.x < params.row_vectors) target[first + i * blockDim.x] = vectors[i];
    }
  }
}

__global__ void copy_rows(const __grid_constant__ CopyParams params) {
  release_successor();
  wait_for_predecessor();
  const int count = used_rows(params.input);
  for (int row = blockIdx.x; row < count; row += gridDim.x) copy_row(params, row);
}

}  // namespace

void launch_copy_rows(const Queue& queue, const RowList& input, const Matrix& output) {
  launch(queue, copy_rows, {input.blocks(), kThreads},
         CopyParams{input, static_cast<uint4*>(output.data),
                    static_cast<std::int64_t>(output.row_bytes() / sizeof(uint4))});
}

}  // namespace sailfin::cuda
