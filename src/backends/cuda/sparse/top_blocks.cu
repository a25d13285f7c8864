// From scores to a selection. A warp takes one row and KV head. It finds the merit of the last
// block that is taken, and then lists the blocks that reach it, which leaves them in rising order.

#include <cmath>
#include <cstdint>

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "backends/cuda/sparse/sparse.h"

namespace sailfin::cuda {
namespace {

constexpr int kWarps = 4;
/// The loads that a lane has under way at once.
constexpr int kBatch = 8;

/// Orders the blocks of a row as SelectBlocksArgs says. No two are equal, and zero is no block's.
using Merit = unsigned long long;

struct Candidates {
  const float* scores;
  int count;
  SparseShape shape;

  /// This lane's among the blocks from `first` on.
  __device__ __forceinline__ void load(int first, Merit (&merits)[kBatch]) const {
    const int own = first + threadIdx.x % kWarpSize;
    float loaded[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) loaded[i] = scores[min(own + i * kWarpSize, count - 1)];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) merits[i] = merit(own + i * kWarpSize, loaded[i]);
  }

  __device__ __forceinline__ Merit merit(int block, float score) const {
    if (block >= count) return 0;
    // NaN becomes the lowest score, and -0 becomes 0.
    const int bits = __float_as_int(fmaxf(score, -INFINITY) + 0.0F);
    const bool is_forced = block < shape.first_blocks || block >= count - shape.local_blocks;
    const unsigned order = is_forced ? ~0U : bits ^ (bits >> 31 | 0x8000'0000);
    return Merit{order} << 32 | ~static_cast<unsigned>(block);
  }
};

/// A merit that `rank` blocks reach, and few more: that in place `rank` among each lane's best.
__device__ __forceinline__ Merit find_floor(const Candidates& candidates, int rank, Merit ceiling) {
  Merit best = 0;
  for (int first = 0; first < candidates.count; first += kBatch * kWarpSize) {
    Merit merits[kBatch];
    candidates.load(first, merits);
#pragma unroll
    for (const Merit merit : merits) best = merit <= ceiling ? max(best, merit) : best;
  }
  int place = 1;
#pragma unroll
  for (int lane = 0; lane < kWarpSize; ++lane) place += __shfl_sync(kAllLanes, best, lane) > best;
  const unsigned holders = __ballot_sync(kAllLanes, place == rank);
  return holders == 0 ? 0 : __shfl_sync(kAllLanes, best, __ffs(holders) - 1);
}

/// The merit in place `rank`, from 1 to 32, among those up to `ceiling`. Lane i keeps the one in
/// place i + 1 so far.
__device__ __forceinline__ Merit find_merit(const Candidates& candidates, int rank, Merit ceiling) {
  const int lane = threadIdx.x % kWarpSize;
  const Merit lowest = find_floor(candidates, rank, ceiling);
  Merit kept = 0;
  Merit least = 0;
  for (int first = 0; first < candidates.count; first += kBatch * kWarpSize) {
    Merit merits[kBatch];
    candidates.load(first, merits);
#pragma unroll
    for (Merit merit : merits) {
      if (merit < lowest || merit > ceiling) merit = 0;
      while (const unsigned waiting = __ballot_sync(kAllLanes, merit > least)) {
        const int source = __ffs(waiting) - 1;
        const Merit newcomer = __shfl_sync(kAllLanes, merit, source);
        const Merit above = __shfl_up_sync(kAllLanes, kept, 1);
        if (kept < newcomer) kept = lane == 0 || above > newcomer ? newcomer : above;
        if (lane == source) merit = 0;
        least = __shfl_sync(kAllLanes, kept, rank - 1);
      }
    }
  }
  return least;
}

__global__ void __launch_bounds__(kWarps* kWarpSize)
    top_blocks(const __grid_constant__ ScoreParams params) {
  const AttentionShape& shape = params.args.shape;
  const int blocks = shape.sparse.blocks;
  const int lane = threadIdx.x % kWarpSize;
  const int unit = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  release_successor();
  if (unit >= params.rows * shape.kv_heads) return;
  // The position of a padding row may be anything.
  const unsigned position = params.args.step.positions[params.first_row + unit / shape.kv_heads];
  const int count = min(position / shape.sparse.block_size + 1, params.stride);
  const Candidates candidates = {params.scores + std::int64_t{unit} * params.stride, count,
                                 shape.sparse};
  std::int32_t* selection =
      params.args.selection + (std::int64_t{params.first_row} * shape.kv_heads + unit) * blocks;
  wait_for_predecessor();
  if (count <= blocks) {
    for (int i = lane; i < blocks; i += kWarpSize) selection[i] = i < count ? i : kNoBlock;
    return;
  }

  Merit ceiling = ~Merit{0};
  for (int left = blocks; left > 0; left -= kWarpSize) {
    ceiling = find_merit(candidates, min(left, kWarpSize), ceiling) - 1;
  }
  for (int first = 0; first < count; first += kBatch * kWarpSize) {
    Merit merits[kBatch];
    candidates.load(first, merits);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const unsigned taken = __ballot_sync(kAllLanes, merits[i] > ceiling);
      if (merits[i] > ceiling) {
        selection[__popc(taken & ((1U << lane) - 1))] = first + i * kWarpSize + lane;
      }
      selection += __popc(taken);
    }
  }
}

}  // namespace

void launch_top_blocks(const Queue& queue, const ScoreParams& params) {
  const unsigned blocks = ceil_div(params.rows * params.args.shape.kv_heads, kWarps);
  launch(queue, top_blocks, {blocks, kWarps * kWarpSize}, params);
}

}  // namespace sailfin::cuda
