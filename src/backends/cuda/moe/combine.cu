// The weighted sum of a token's experts, in the order of its choices. A thread takes one vector.

#include "backends/cuda/moe/routing.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kChoicesAtOnce = 8;

struct CombineParams {
  const float* weights;
  const std::int32_t* places;
  const uint4* results;
  const uint4* shared;
  uint4* output;
  int top_k;
  int row_vectors;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 6) combine(const CombineParams params) {
  release_successor();
  const unsigned row_blocks = ceil_div(params.row_vectors, kThreads);
  const std::int64_t token = blockIdx.x / row_blocks;
  const int vector = blockIdx.x % row_blocks * kThreads + threadIdx.x;
  const bool is_real = vector < params.row_vectors;
  const int lane = threadIdx.x % kWarpSize;
  const bool has_choice = lane < params.top_k;
  const std::int32_t own_place = has_choice ? params.places[token * params.top_k + lane] : kNoPlace;
  const float own_weight = own_place == kNoPlace ? 0 : params.weights[token * params.top_k + lane];
  wait_for_predecessor();

  const std::int64_t target = token * params.row_vectors + vector;
  Floats sums = unpack<T>(is_real && params.shared != nullptr ? params.shared[target] : uint4());
  for (int first = 0; first < params.top_k; first += kChoicesAtOnce) {
    uint4 results[kChoicesAtOnce];
#pragma unroll
    for (int i = 0; i < kChoicesAtOnce; ++i) {
      const std::int64_t place = __shfl_sync(kAllLanes, own_place, first + i);
      const bool is_there = is_real && place != kNoPlace;
      results[i] =
          is_there ? __ldcs(params.results + place * params.row_vectors + vector) : uint4();
    }
#pragma unroll
    for (int i = 0; i < kChoicesAtOnce; ++i) {
      const float weight = __shfl_sync(kAllLanes, own_weight, first + i);
      const Floats values = unpack<T>(results[i]);
      for (int j = 0; j < kVectorSize; ++j) sums.at[j] += weight * values.at[j];
    }
  }
  if (is_real) params.output[target] = pack<T>(sums);
}

}  // namespace

void launch_combine(const Queue& queue, const MoeArgs& args, const Routes& routes,
                    const Matrix& results) {
  const CombineParams params = {routes.weights,
                                routes.places,
                                static_cast<const uint4*>(results.data),
                                static_cast<const uint4*>(args.shared.data),
                                static_cast<uint4*>(args.output.data),
                                args.routing.top_k,
                                static_cast<int>(args.output.columns / kVectorSize)};
  const unsigned blocks = args.output.rows * ceil_div(params.row_vectors, kThreads);
  with_element(args.output.type,
               [&]<typename T>() { launch(queue, combine<T>, {blocks, kThreads}, params); });
}

}  // namespace sailfin::cuda
