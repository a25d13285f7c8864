// Ops that take each value on its own: embeddings, gates of given values, and the logit cap.

#include "backends/cuda/gemm/gating.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;

/// A thread for each of `row_items` in each row.
Grid grid_for(std::int64_t rows, std::int64_t row_items) {
  return {.blocks = static_cast<unsigned>(rows),
          .threads = kThreads,
          .layers = static_cast<unsigned>(ceil_div(row_items, kThreads))};
}

__device__ __forceinline__ int own_item() { return blockIdx.y * kThreads + threadIdx.x; }

__device__ __forceinline__ uint4& vector_in(const Matrix& matrix, std::int64_t row) {
  return static_cast<uint4*>(matrix.data)[row * (matrix.columns / kVectorSize) + own_item()];
}

struct EmbedParams {
  EmbedArgs args;
  Matrix table;
};

template <typename T>
__global__ void __launch_bounds__(kThreads) embed(const __grid_constant__ EmbedParams params) {
  const EmbedArgs& args = params.args;
  release_successor();
  wait_for_predecessor();
  if (own_item() >= args.output.columns / kVectorSize) return;
  const std::int32_t row = args.tokens[blockIdx.x] - args.first_token;
  Floats values =
      unpack<T>(row >= 0 && row < params.table.rows ? vector_in(params.table, row) : uint4());
  for (float& value : values.at) value *= args.scale;
  vector_in(args.output, blockIdx.x) = pack<T>(values);
}

struct GateParams {
  GateValuesArgs args;
  GatingTerms gating;
};

template <typename T>
__global__ void __launch_bounds__(kThreads) gate_values(const __grid_constant__ GateParams params) {
  const GateValuesArgs& args = params.args;
  release_successor();
  wait_for_predecessor();
  if (own_item() >= args.gates.columns / kVectorSize) return;
  uint4& vector = vector_in(args.gates, blockIdx.x);
  const Floats values =
      unpack<T>(reinterpret_cast<const uint4*>(args.values.row<T>(blockIdx.x))[own_item()]);
  Floats gates = unpack<T>(vector);
  for (int i = 0; i < kVectorSize; ++i)
    gates.at[i] = swiglu(params.gating, gates.at[i], values.at[i]);
  vector = pack<T>(gates);
}

/// Rows of logits have any width, so a thread takes single values, a block apart.
constexpr int kLogitsAtOnce = 8;

__global__ void __launch_bounds__(kThreads) cap_logits(const __grid_constant__ CapLogitsArgs args) {
  release_successor();
  wait_for_predecessor();
  float* const row = static_cast<float*>(args.logits.data) + blockIdx.x * args.logits.columns;
  const auto column = [](int i) {
    return (blockIdx.y * kLogitsAtOnce + i) * kThreads + threadIdx.x;
  };
  const float inverse = 1 / args.cap;
  float logits[kLogitsAtOnce];
#pragma unroll
  for (int i = 0; i < kLogitsAtOnce; ++i)
    logits[i] = column(i) < args.logits.columns ? row[column(i)] : 0;
#pragma unroll
  for (int i = 0; i < kLogitsAtOnce; ++i) {
    if (column(i) < args.logits.columns) row[column(i)] = args.cap * tanhf(logits[i] * inverse);
  }
}

}  // namespace

void launch_embed(const Queue& queue, const EmbedArgs& args, const Matrix& table) {
  with_element(args.output.type, [&]<typename T>() {
    launch(queue, embed<T>, grid_for(args.output.rows, args.output.columns / kVectorSize),
           EmbedParams{args, table});
  });
}

void launch_gate_values(const Queue& queue, const GateValuesArgs& args) {
  check_width(args.gates.columns);
  with_element(args.gates.type, [&]<typename T>() {
    launch(queue, gate_values<T>, grid_for(args.gates.rows, args.gates.columns / kVectorSize),
           GateParams{args, GatingTerms::of(args.gating)});
  });
}

void launch_cap_logits(const Queue& queue, const CapLogitsArgs& args) {
  launch(queue, cap_logits,
         grid_for(args.logits.rows, ceil_div(args.logits.columns, kLogitsAtOnce)), args);
}

}  // namespace sailfin::cuda
