#pragma once

// What the kernels take and need, as far as that is known without a GPU.

#include <cstddef>

#include "backends/cuda/plans/tuning.h"
#include "ops/ops.h"

namespace sailfin::cuda {

inline constexpr int kMostExperts = 512;
inline constexpr int kMostChoices = 32;

// Both throw Error for a model that has no kernels.
void check_attention_support(DType type, const AttentionShape& shape);
void check_routing_support(const MoeNeeds& moe);

/// Sampling, products and sparse attention never run at once, so they share this much memory.
std::size_t scratch_bytes_for(const WorkspaceNeeds& needs, const Tuning& tuning);

}  // namespace sailfin::cuda
