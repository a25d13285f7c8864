// Finds the ranks that hold a token's experts. A warp takes one token.

#include "backends/cuda/moe/choice.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "ops/step.h"

namespace sailfin::cuda {
namespace {

constexpr int kWarps = 4;

template <int kCount>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    route_to_ranks(const __grid_constant__ RouteToRanksArgs args) {
  release_successor();
  wait_for_predecessor();
  const int lane = threadIdx.x % kWarpSize;
  const std::int64_t token = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  if (token >= args.logits.rows) return;
  const bool is_padding = args.cache_slots != nullptr && args.cache_slots[token] == kNoCacheSlot;
  const Choice choice = choose<kCount>(
      args.routing, static_cast<const float*>(args.logits.data) + token * args.logits.columns);
  const std::int32_t holders =
      __reduce_or_sync(kAllLanes, lane < args.routing.top_k ? args.holders[choice.expert] : 0);
  if (lane == 0) args.destinations[token] = is_padding ? kNoCacheSlot : holders;
}

}  // namespace

void launch_route_to_ranks(const Queue& queue, const RouteToRanksArgs& args) {
  const Grid grid = {static_cast<unsigned>(ceil_div(args.logits.rows, kWarps)), kWarps * kWarpSize};
  with_scores_per_lane(args.routing,
                       [&]<int kCount>() { launch(queue, route_to_ranks<kCount>, grid, args); });
}

}  // namespace sailfin::cuda
