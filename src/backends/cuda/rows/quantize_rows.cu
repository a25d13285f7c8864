// Rounds rows to FP8. A block holds its row in registers, and reads twice what does not fit.

#include <algorithm>

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kHeldVectors = 4;

struct QuantizeParams {
  const uint4* input;
  Fp8Rows output;
  int row_vectors;
};

template <typename T>
__global__ void __launch_bounds__(kMaxThreads) quantize_rows(const QuantizeParams params) {
  release_successor();
  const uint4* row = params.input + std::int64_t{blockIdx.x} * params.row_vectors;
  const int first_unheld = kHeldVectors * blockDim.x + threadIdx.x;
  wait_for_predecessor();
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

  const RowQuantizer quantizer(params.output, largest);
#pragma unroll
  for (int i = 0; i < kHeldVectors; ++i) {
    const int place = i * blockDim.x + threadIdx.x;
    if (place < params.row_vectors) quantizer.store(place, unpack<T>(held[i]));
  }
  for (int place = first_unheld; place < params.row_vectors; place += blockDim.x) {
    quantizer.store(place, unpack<T>(row[place]));
  }
}

}  // namespace

void launch_quantize_rows(const Queue& queue, const Matrix& input, const Fp8Rows& output) {
  const QuantizeParams params = {static_cast<const uint4*>(input.data), output,
                                 static_cast<int>(input.columns / kVectorSize)};
  const unsigned threads =
      std::min(round_up(ceil_div(params.row_vectors, kHeldVectors), kWarpSize), kMaxThreads);
  with_element(input.type, [&]<typename T>() {
    launch(queue, quantize_rows<T>, {static_cast<unsigned>(input.rows), threads}, params);
  });
}

}  // namespace sailfin::cuda
