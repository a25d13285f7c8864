#pragma once

#include <cstdint>

#include "backends/cuda/gemm/product.h"
#include "backends/cuda/moe/combination.h"
#include "backends/cuda/plans/op_limits.h"
#include "ops/moe.h"

namespace sailfin::cuda {

/// A step's tokens, sorted by local expert. A choice is one of a token's `top_k`, and its place is
/// its row in the grouped products. The order among one expert's places may vary, and changes no
/// result.
struct Routes {
  // For each choice.
  float* weights;
  std::int32_t* places;
  /// The local expert, while `places` still count from that expert's first.
  std::int32_t* chosen;

  // For each place. Those that no choice took have token 0 and expert 0.
  std::int32_t* tokens;
  std::int32_t* experts;

  /// The first holds the number of the others, as its `expert`, so that they share a cache line.
  /// Its `first_token` is the number of places that were taken.
  Segment* segments;
  /// kMostExperts + 1: each expert's first place, and the end.
  int* starts;
  /// As many, all zero between launches: the choices of each expert, and the blocks that are done.
  int* counts;
};

/// Fills in `routes`, with segments of at most `tile_tokens` places.
void launch_routing(const Queue& queue, const MoeArgs& args, int tile_tokens, const Routes& routes);
void launch_route_to_ranks(const Queue& queue, const RouteToRanksArgs& args);

}  // namespace sailfin::cuda
