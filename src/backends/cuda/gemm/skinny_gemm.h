#pragma once

#include <cstdint>

#include "backends/cuda/gemm/product.h"
#include "backends/cuda/plans/skinny_plan.h"
#include "backends/cuda/queue.h"
#include "ops/moe.h"

namespace sailfin::cuda {

/// Makes it a GEMM of experts, with a tile and a row of the output for each choice of each token.
struct DirectRouting {
  /// As in MoeArgs. Null for a plain GEMM.
  const float* logits = nullptr;
  int logits_pitch = 0;
  Routing routing;
  const std::int32_t* expert_map = nullptr;
  const std::int32_t* cache_slots = nullptr;
  /// As in Routes. They are set for a layer's first GEMM, which writes them and gathers its input.
  float* weights = nullptr;
  std::int32_t* places = nullptr;
};

struct SkinnyParams {
  Product product;
  SkinnyPlan plan;
  DirectRouting direct;
};

/// The input of FP8 weights may be plain, and then is not rounded.
void launch_skinny_gemm(const Queue& queue, const SkinnyPlan& plan, const Product& product,
                        int token_tiles, const DirectRouting& direct = {});

}  // namespace sailfin::cuda
