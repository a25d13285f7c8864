#pragma once

#include <cstddef>
#include <span>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/plans/latent_plan.h"
#include "ops/latent.h"

namespace sailfin::cuda {

void launch_latent_cache(const Queue& queue, const LatentCacheArgs& args);

/// `memory` has LatentPlanner::scratch_bytes().
void launch_latent_attention(const Queue& queue, const LatentAttentionArgs& args,
                             const AttentionScratch& scratch, std::span<std::byte> memory);

/// Ops::attention for a latent shape. The output may be the queries.
void launch_absorbed_attention(const Queue& queue, const AttentionArgs& args,
                               const AttentionScratch& scratch);

// The rest serves launch_latent_attention.

struct LatentParams {
  LatentAttentionArgs args;
  // The stacks of LatentProjections.
  const void* key_weights = nullptr;
  const void* value_weights = nullptr;
  /// As AttentionArgs::qkv.
  Matrix absorbed;
  // The heads that are worked on, and the 16-bit cache with packed pages that they expand to.
  int first_head = 0;
  int heads = 0;
  LayerCache expanded;
  /// The blocks that divide the rows for one tile of a weight.
  int splits = 1;
};

/// For the plan's absorbed rows: fills `absorbed`, and rotates the RoPE queries into it.
void launch_absorb_queries(const Queue& queue, const LatentParams& params);
/// For the same rows: from what attention left in `absorbed` to the output.
void launch_project_outputs(const Queue& queue, const LatentParams& params);
/// Fills `expanded`, and rotates those heads' queries in place.
void launch_expand_latents(const Queue& queue, const LatentParams& params);

}  // namespace sailfin::cuda
