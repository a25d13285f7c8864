// Sigmoid gates: of attention's output, with one for each value, and of whole rows.

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T>
__device__ __forceinline__ uint4* vectors_of(const Matrix& matrix, std::int64_t row) {
  return reinterpret_cast<uint4*>(static_cast<T*>(matrix.data) + row * matrix.columns);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    gate_attention(const __grid_constant__ AttentionArgs args) {
  release_successor();
  const int place = blockIdx.y * kThreads + threadIdx.x;
  const int vectors = args.output.columns / kVectorSize;
  const bool is_padding = args.step.cache_slots[blockIdx.x] == kNoCacheSlot;
  wait_for_predecessor();
  if (is_padding || place >= vectors) return;
  uint4& output = vectors_of<T>(args.output, blockIdx.x)[place];
  const Floats gates = unpack<T>(vectors_of<T>(args.qkv, blockIdx.x + 1)[place - vectors]);
  Floats values = unpack<T>(output);
  for (int i = 0; i < kVectorSize; ++i) values.at[i] *= fast_sigmoid(gates.at[i]);
  output = pack<T>(values);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) gate_rows(const __grid_constant__ GateRowsArgs args) {
  release_successor();
  wait_for_predecessor();
  float logit = 0;
  for (int place = threadIdx.x; place < args.input.columns / kVectorSize; place += kThreads) {
    const Floats input = unpack<T>(vectors_of<T>(args.input, blockIdx.x)[place]);
    const Floats weights = load_floats(args.weight + std::int64_t{place} * kVectorSize);
    for (int i = 0; i < kVectorSize; ++i) logit = fmaf(input.at[i], weights.at[i], logit);
  }
  const float gate = fast_sigmoid(sum_block(logit));
  uint4* const row = vectors_of<T>(args.values, blockIdx.x);
  for (int place = threadIdx.x; place < args.values.columns / kVectorSize; place += kThreads) {
    Floats values = unpack<T>(row[place]);
    for (float& value : values.at) value *= gate;
    row[place] = pack<T>(values);
  }
}

}  // namespace

void launch_gate_attention(const Queue& queue, const AttentionArgs& args) {
  const unsigned parts = ceil_div(args.output.columns, kThreads * kVectorSize);
  with_element(args.output.type, [&]<typename T>() {
    launch(queue, gate_attention<T>,
           {.blocks = static_cast<unsigned>(args.step.rows), .threads = kThreads, .layers = parts},
           args);
  });
}

void launch_gate_rows(const Queue& queue, const GateRowsArgs& args) {
  check_width(args.input.columns);
  check_width(args.values.columns);
  with_element(args.values.type, [&]<typename T>() {
    launch(queue, gate_rows<T>, {static_cast<unsigned>(args.values.rows), kThreads}, args);
  });
}

}  // namespace sailfin::cuda
