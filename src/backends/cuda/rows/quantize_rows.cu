// Rounds rows to FP8. A block holds its row in registers, and reads twice what does not fit.

#include <algorithm>

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kHeldVectors = 4;

struct QuantizeParams {
  RowList input;
  Fp8Rows output;
  int row_vectors;
};

template <typename T>
__device__ __forceinline__ void quantize_row(const QuantizeParams& params, int index) {
  const RowList& input = params.input;
  const int first_unheld = kHeldVectors * blockDim.x + threadIdx.x;
  const std::int64_t source = input.indices == nullptr ? index : input.indices[index];
  const uint4* row = static_cast<const uint4*>(input.matrix.data) + source * params.row_vectors;
  const float scale =
      fixed_scale(params.output, input.experts == nullptr ? 0 : input.experts[index]);
  uint4 held[kHeldVectors];
#pragma unroll
  for (int i = 0; i < kHeldVectors; ++i) {
    const int place = i * blockDim.x + threadIdx.x;
    held[i] = place < params.row_vectors ? row[place] : uint4();
  }
  float largest = 0;
  for (int place = first_unheld; place < params.row_vectors; place += blockDim.x) {
    largest = largest_of(unpack<T>(row[place]), largest);
  }
#pragma unroll
  for (const uint4& vector : held) largest = largest_of(unpack<T>(vector), largest);

  const RowQuantizer quantizer(params.output, index, scale, largest);
#pragma unroll
  for (int i = 0; i < kHeldVectors; ++i) {
    const int place = i * blockDim.x + threadIdx.x;
    if (place < params.row_vectors) quantizer.store(place, unpack<T>(held[i]));
  }
  for (int place = first_unheld; place < params.row_vectors; place += blockDim.x) {
    quantizer.store(place, unpack<T>(row[place]));
  }
}

template <typename T, bool kTakesTurns>
__global__ void __launch_bounds__(kMaxThreads)
    quantize_rows(const __grid_constant__ QuantizeParams params) {
  if (params.input.indices == nullptr) release_successor();
  wait_for_predecessor();
  // Only now, so that a grouped product can read its routes as soon as it starts.
  release_successor();
  if constexpr (kTakesTurns) {
    const int count = used_rows(params.input);
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
      quantize_row<T>(params, index);
      __syncthreads();
    }
  } else {
    quantize_row<T>(params, blockIdx.x);
  }
}

}  // namespace

void launch_quantize_rows(const Queue& queue, const RowList& input, const Fp8Rows& output) {
  const QuantizeParams params = {input, output,
                                 static_cast<int>(input.matrix.columns / kVectorSize)};
  const unsigned threads =
      std::min(round_up(ceil_div(params.row_vectors, kHeldVectors), kWarpSize), kMaxThreads);
  with_element(input.matrix.type, [&]<typename T>() {
    launch(queue, input.used == nullptr ? quantize_rows<T, false> : quantize_rows<T, true>,
           {input.blocks(), threads}, params);
  });
}

}  // namespace sailfin::cuda
