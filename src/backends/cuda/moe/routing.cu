// Chooses experts, and sorts the choices by expert with a counting sort.
//
//   a warp:          scores one token at a time, and draws each choice a rank within its block
//   a block:         reserves a range of ranks for each expert
//   the last block:  turns the counts into starts and segments
//
// The only block of a small step then assigns the places itself. Otherwise a second kernel does.
// One SM is slow to score more than a few tokens, so in a small step a kernel does that first.

#include <algorithm>

#include "backends/cuda/moe/choice.cuh"
#include "backends/cuda/ptx/ampere.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "ops/step.h"

namespace sailfin::cuda {
namespace {

constexpr int kMostWarps = 32;
constexpr int kChoosingWarps = 4;
constexpr int kPlacingThreads = 256;

struct RoutingParams {
  MoeArgs args;
  Routes routes;
  int local_experts;
  int tile_tokens;
  /// Of each block.
  int tokens;
  /// Whether choose_experts has run.
  bool has_choices;
};

/// For a whole block: the sum over the threads up to this one.
template <int kCount>
__device__ __forceinline__ void take_running_sums(int (&values)[kCount]) {
  __shared__ int warp_totals[kCount][kMostWarps];
  const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) {
      const int lower = __shfl_up_sync(kAllLanes, values[i], step);
      if (lane >= step) values[i] += lower;
    }
    if (lane == kWarpSize - 1) warp_totals[i][threadIdx.x / kWarpSize] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] +=
        __reduce_add_sync(kAllLanes, lane < threadIdx.x / kWarpSize ? warp_totals[i][lane] : 0);
  }
}

/// For a whole block, whose thread e brings the count of expert e.
__device__ __forceinline__ void write_segments(const RoutingParams& params, int count,
                                               int* starts) {
  const Routes& routes = params.routes;
  const int expert = threadIdx.x;
  const int segments = ceil_div(count, params.tile_tokens);
  int ends[] = {count, segments};
  take_running_sums(ends);
  const auto [end, last_segment] = ends;
  if (expert >= params.local_experts) return;
  starts[expert] = end - count;
  if (expert + 1 == params.local_experts) {
    starts[expert + 1] = end;
    *routes.segments = {last_segment, end};
  }
  // A tile is stretched only while the rest would not fit otherwise.
  const int usual = min(params.tile_tokens, kWidestTile);
  for (int left = segments, first = end - count; left > 0; --left) {
    const int length = end - first > left * usual ? params.tile_tokens : usual;
    routes.segments[1 + last_segment - left] = {expert, first, min(first + length, end)};
    first += length;
  }
}

/// `rank` counts among the expert's choices.
__device__ __forceinline__ void assign_place(const RoutingParams& params, const int* starts,
                                             int choice, int expert, int rank) {
  const Routes& routes = params.routes;
  const int place = expert == kAbsentExpert ? kNoPlace : starts[expert] + rank;
  routes.places[choice] = place;
  if (place != kNoPlace) {
    routes.tokens[place] = choice / params.args.routing.choices();
    routes.experts[place] = expert;
  }
  if (choice >= starts[params.local_experts]) routes.tokens[choice] = routes.experts[choice] = 0;
}

/// For a warp. Lane j gets the global expert of the token's choice j, or kAbsentExpert.
template <int kCount>
__device__ __forceinline__ int choose_for(const RoutingParams& params, std::int64_t token) {
  const MoeArgs& args = params.args;
  const int lane = threadIdx.x % kWarpSize;
  const bool is_padding = args.cache_slots != nullptr && args.cache_slots[token] == kNoCacheSlot;
  const Choice choice = choose<kCount>(
      args.routing, static_cast<const float*>(args.logits.data) + token * args.logits.columns);
  if (lane < args.routing.choices())
    params.routes.weights[token * args.routing.choices() + lane] = choice.weight;
  return is_padding ? kAbsentExpert : choice.expert;
}

template <int kCount>
__global__ void __launch_bounds__(kChoosingWarps* kWarpSize)
    choose_experts(const __grid_constant__ RoutingParams params) {
  const int choices = params.args.routing.choices();
  const int token = blockIdx.x * kChoosingWarps + threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  release_successor();
  wait_for_predecessor();
  if (token >= params.args.input.rows) return;
  const int expert = choose_for<kCount>(params, token);
  if (lane < choices) params.routes.chosen[token * choices + lane] = expert;
}

template <int kCount>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    route(const __grid_constant__ RoutingParams params) {
  /// The block's choices of each expert, and then the first rank or place of them.
  __shared__ int tally[kMostExperts + 1];
  /// The expert and the rank of each of the block's choices.
  extern __shared__ int2 ranked[];
  const MoeArgs& args = params.args;
  const Routes& routes = params.routes;
  const int choices = args.routing.choices();
  const int lane = threadIdx.x % kWarpSize;
  const std::int64_t first_token = std::int64_t{blockIdx.x} * params.tokens;
  const int tokens = min(args.input.rows - first_token, std::int64_t{params.tokens});
  const int first_choice = first_token * choices;
  const bool has_expert = threadIdx.x < params.local_experts;
  release_successor();
  if (has_expert) tally[threadIdx.x] = 0;
  __shared__ std::int32_t expert_map[kMostExperts];
  for (int expert = threadIdx.x; expert < args.routing.all_experts(); expert += blockDim.x) {
    expert_map[expert] = args.expert_map == nullptr ? expert : args.expert_map[expert];
  }
  __syncthreads();
  wait_for_predecessor();

  const auto take = [&](int index, int global) {
    const int expert = global == kAbsentExpert ? global : expert_map[global];
    ranked[index] = {expert, expert == kAbsentExpert ? 0 : atomicAdd(&tally[expert], 1)};
  };
  if (params.has_choices) {
    for (int i = threadIdx.x; i < tokens * choices; i += blockDim.x) take(i, routes.chosen[i]);
  } else {
    for (int own = threadIdx.x / kWarpSize; own < tokens; own += blockDim.x / kWarpSize) {
      const int expert = choose_for<kCount>(params, first_token + own);
      if (lane < choices) take(own * choices + lane, expert);
    }
  }
  __syncthreads();

  const int count = has_expert ? tally[threadIdx.x] : 0;
  if (gridDim.x == 1) {
    write_segments(params, count, tally);
    __syncthreads();
    for (int i = threadIdx.x; i < tokens * choices; i += blockDim.x) {
      assign_place(params, tally, i, ranked[i].x, ranked[i].y);
    }
    return;
  }
  if (count > 0) tally[threadIdx.x] = atomicAdd(&routes.counts[threadIdx.x], count);
  __syncthreads();
  for (int i = threadIdx.x; i < tokens * choices; i += blockDim.x) {
    const auto [expert, rank] = ranked[i];
    routes.chosen[first_choice + i] = expert;
    routes.places[first_choice + i] = expert == kAbsentExpert ? 0 : tally[expert] + rank;
  }
  int* finished = &routes.counts[kMostExperts];
  if (!__syncthreads_or(threadIdx.x == 0 && count_arrival(finished) == gridDim.x - 1)) return;
  if (threadIdx.x == 0) *finished = 0;
  write_segments(params, has_expert ? atomicExch(&routes.counts[threadIdx.x], 0) : 0,
                 routes.starts);
}

__global__ void assign_places(const __grid_constant__ RoutingParams params) {
  const Routes& routes = params.routes;
  const int choice = blockIdx.x * kPlacingThreads + threadIdx.x;
  release_successor();
  wait_for_predecessor();
  if (choice >= params.args.input.rows * params.args.routing.choices()) return;
  assign_place(params, routes.starts, choice, routes.chosen[choice], routes.places[choice]);
}

}  // namespace

void launch_routing(const Queue& queue, const MoeArgs& args, int tile_tokens,
                    const Routes& routes) {
  // Up to here, one block is faster than another kernel.
  constexpr int kMostScoredInOneBlock = 16;
  constexpr int kMostInOneBlock = 256;
  const int rows = args.input.rows;
  const int local_experts = args.gate_up->count.value;
  const int tokens = rows <= kMostInOneBlock ? rows : kMostWarps;
  const bool chooses_first = rows > kMostScoredInOneBlock && rows <= kMostInOneBlock;
  const int warps =
      std::clamp(chooses_first ? ceil_div(rows * args.routing.choices(), kWarpSize) : tokens,
                 ceil_div(local_experts, kWarpSize), kMostWarps);
  const RoutingParams params = {args, routes, local_experts, tile_tokens, tokens, chooses_first};
  const Grid grid = {static_cast<unsigned>(ceil_div(rows, tokens)),
                     static_cast<unsigned>(warps * kWarpSize),
                     static_cast<unsigned>(sizeof(int2) * tokens * args.routing.choices())};
  with_scores_per_lane(args.routing, [&]<int kCount>() {
    const unsigned choosers = ceil_div(rows, kChoosingWarps);
    if (chooses_first)
      launch(queue, choose_experts<kCount>, {choosers, kChoosingWarps * kWarpSize}, params);
    launch(queue, route<kCount>, grid, params);
  });
  if (grid.blocks == 1) return;
  const unsigned blocks = ceil_div(rows * args.routing.choices(), kPlacingThreads);
  launch(queue, assign_places, {blocks, kPlacingThreads}, params);
}

}  // namespace sailfin::cuda
