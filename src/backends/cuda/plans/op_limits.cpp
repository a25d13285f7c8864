#include "backends/cuda/plans/op_limits.h"

#include <algorithm>

#include "backends/cuda/plans/sparse_plan.h"
#include "core/error.h"

namespace sailfin::cuda {

void check_attention_support(DType type, const AttentionShape& shape) {
  if (type == DType::kFloat32) {
    fail("the GPU kernels do not take float32; use --dtype bfloat16 or float16, or --device cpu");
  }
  if (shape.head_dim != 64 && shape.head_dim != 128) {
    fail("the model's heads are {} wide, and the GPU kernels take 64 or 128; use --device cpu",
         shape.head_dim);
  }
  if (shape.is_sparse()) check_sparse_support(shape);
}

void check_routing_support(const MoeNeeds& moe) {
  if (moe.experts.value > kMostExperts || moe.top_k > kMostChoices) {
    fail(
        "the model takes {} of {} experts, and the GPU kernels take up to {} of {}; use --device "
        "cpu",
        moe.top_k, moe.experts.value, kMostChoices, kMostExperts);
  }
}

std::size_t scratch_bytes_for(const WorkspaceNeeds& needs, const Tuning& tuning) {
  const std::size_t products = std::size_t{2} * needs.limits.rows * needs.widest_layer;
  const std::size_t sparse = needs.attention.is_sparse()
                                 ? SparsePlanner(tuning, needs.attention)
                                       .scratch_bytes(needs.limits.rows, needs.max_length)
                                 : 0;
  return std::max({products, sizeof(float) * needs.limits.sequences * needs.vocab_size, sparse});
}

}  // namespace sailfin::cuda
