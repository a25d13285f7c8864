// A block pools 64 columns of one sequence. Its teams take rows in turn, and their results are
// combined in a fixed order.

#include "backends/cuda/packed/packed.h"
#include "backends/cuda/plans/op_limits.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "core/math.h"

namespace sailfin::cuda {
namespace {

constexpr int kBlockVectors = 8;
constexpr int kTeams = 16;

template <typename T>
__global__ void __launch_bounds__(kBlockVectors* kTeams)
    pool_rows(const __grid_constant__ PoolRowsArgs args) {
  __shared__ Floats results[kTeams][kBlockVectors];
  release_successor();
  wait_for_predecessor();
  const std::int64_t sequence = blockIdx.x;
  const std::int64_t row_vectors = args.input.columns / kVectorSize;
  const int vector = blockIdx.y * kBlockVectors + threadIdx.x;
  int first =
      args.sequences.starts[sequence] + (args.skipped != nullptr ? args.skipped[sequence] : 0);
  int end = args.sequences.starts[sequence + 1];
  if (args.pooling == Pooling::kFirst) end = first + 1;
  if (args.pooling == Pooling::kLast) first = end - 1;

  const bool takes_max = args.pooling == Pooling::kMax;
  Floats pooled;
  for (float& value : pooled.at) value = takes_max ? -INFINITY : 0;
  const auto take = [&](const Floats& values) {
    for (int i = 0; i < kVectorSize; ++i) {
      pooled.at[i] =
          takes_max ? max_keeping_nan(pooled.at[i], values.at[i]) : pooled.at[i] + values.at[i];
    }
  };
  if (vector < row_vectors) {
#pragma unroll 4
    for (int row = first + threadIdx.y; row < end; row += kTeams)
      take(unpack<T>(static_cast<const uint4*>(args.input.data)[row * row_vectors + vector]));
  }
  results[threadIdx.y][threadIdx.x] = pooled;
  __syncthreads();
  if (threadIdx.y > 0 || vector >= row_vectors) return;
  for (int team = 1; team < kTeams; ++team) take(results[team][threadIdx.x]);
  if (args.pooling == Pooling::kMean) {
    for (float& value : pooled.at) value /= end - first;
  }
  const std::int64_t place = sequence * row_vectors + vector;
  if (args.output.type == DType::kFloat32) {
    static_cast<Floats*>(args.output.data)[place] = pooled;
  } else {
    static_cast<uint4*>(args.output.data)[place] = pack<T>(pooled);
  }
}

}  // namespace

void launch_pool_rows(const Queue& queue, const PoolRowsArgs& args) {
  check_width(args.input.columns);
  const Grid grid = {
      .blocks = static_cast<unsigned>(args.sequences.count),
      .threads = kBlockVectors,
      .layers = static_cast<unsigned>(ceil_div(args.input.columns / kVectorSize, kBlockVectors)),
      .teams = kTeams};
  with_element(args.input.type, [&]<typename T>() { launch(queue, pool_rows<T>, grid, args); });
}

}  // namespace sailfin::cuda
