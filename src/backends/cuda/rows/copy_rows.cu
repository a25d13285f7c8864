#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kVectorsAtOnce = 4;

struct CopyParams {
  const uint4* input;
  const std::int32_t* indices;
  const std::int32_t* indirect;
  uint4* output;
  std::int64_t row_vectors;
};

__global__ void copy_rows(const CopyParams params) {
  release_successor();
  wait_for_predecessor();
  std::int32_t index = params.indices[blockIdx.x];
  if (index < 0) index = params.indirect[~index];
  const uint4* source = params.input + index * params.row_vectors;
  uint4* target = params.output + blockIdx.x * params.row_vectors;
  for (int first = threadIdx.x; first < params.row_vectors; first += kVectorsAtOnce * blockDim.x) {
    uint4 vectors[kVectorsAtOnce];
#pragma unroll
    for (int i = 0; i < kVectorsAtOnce; ++i) {
      if (first + i * blockDim.x < params.row_vectors) vectors[i] = source[first + i * blockDim.x];
    }
#pragma unroll
    for (int i = 0; i < kVectorsAtOnce; ++i) {
      if (first + i * blockDim.x < params.row_vectors) target[first + i * blockDim.x] = vectors[i];
    }
  }
}

}  // namespace

void launch_copy_rows(const Queue& queue, const Matrix& input, const std::int32_t* indices,
                      const std::int32_t* indirect, const Matrix& output) {
  launch(queue, copy_rows, {static_cast<unsigned>(output.rows), kThreads},
         CopyParams{static_cast<const uint4*>(input.data), indices, indirect,
                    static_cast<uint4*>(output.data),
                    static_cast<std::int64_t>(output.row_bytes() / sizeof(uint4))});
}

}  // namespace sailfin::cuda
