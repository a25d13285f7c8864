#pragma once

#include <cstdint>

#include "backends/cuda/plans/gemm_plan.h"
#include "ops/moe.h"

namespace sailfin::cuda {

struct MoeShape {
  std::int64_t tokens = 0;
  int top_k = 0;
  GlobalExpertCount experts;
  LocalExpertCount local_experts;
  /// Of the two products.
  int mixed_products = 0;
};

/// For any routing.
std::int64_t most_segments(const MoeShape& shape, int tile_tokens);

/// How both products of a layer divide their work. It is chosen for even routing, and is right for
/// any.
GroupedShape plan_segments(const Gpu& gpu, const MoeShape& shape);

}  // namespace sailfin::cuda
