#include "backends/cuda/plans/cuda_planner.h"

#include <algorithm>

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/plans/latent_plan.h"
#include "backends/cuda/plans/lora_launch.h"
#include "backends/cuda/plans/mesh_plan.h"
#include "backends/cuda/plans/moe_plan.h"
#include "backends/cuda/plans/op_limits.h"
#include "backends/cuda/plans/packed_limits.h"
#include "backends/cuda/plans/state_plan.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

/// The scratch memory of sparse attention grows with the context.
void check_lengths(std::span<const SequenceSpan> sequences, int max_length) {
  for (const SequenceSpan& sequence : sequences) {
    if (sequence.context_length <= max_length) continue;
    fail("a context of {} tokens is longer than the {} that its workspace was made for",
         sequence.context_length, max_length);
  }
}

}  // namespace

CudaPlanner::CudaPlanner(const Gpu& card, const DevicePlace& place, const Numerics& numerics)
    : gpu_(card.shared_by(place.sharers)), tuning_(Tuning::from_environment()) {
  // Blocks that meet in memory wait for blocks that have yet to start. Those of several ranks
  // could fill the card. A cluster starts as a whole.
  if (place.sharers > 1) tuning_.set("gemm_meet", static_cast<int>(Meeting::kInCluster));
  if (numerics.is_deterministic) tuning_.set("deterministic", 1);
  if (numerics.allows_atomic_add) tuning_.set("atomic", 1);
  if (tuning_.get("portable", 0) != 0) {
    constexpr int kAdaKib = 99;
    // Only Hopper's code has all that the others' has.
    gpu_.has = capabilities_of(card.has.wgmma ? tuning_.get("portable_as", kAmpere) : kAmpere);
    gpu_.shared_bytes = std::min(gpu_.shared_bytes, tuning_.get("shared_kib", kAdaKib) * 1024);
  }
}

void CudaPlanner::check_support(DType type, const AttentionShape& shape) const {
  check_attention_support(type, shape);
}

void CudaPlanner::check_packed_support(DType type, const PackedHeads& heads) const {
  check_packed_heads(type, heads);
}

void CudaPlanner::check_weight(const WeightShape& weight) const { check_weight_support(weight); }

std::size_t CudaPlanner::workspace_bytes(const WorkspaceNeeds& needs) const {
  check_norm_width(needs.layers.hidden);
  if (needs.layers.has_sandwich_norms) check_sandwich_width(needs.layers.hidden);
  if (needs.layers.sink_head_dim > 0) check_sink_head(needs.layers.sink_head_dim);
  std::ranges::for_each(needs.layers.rotary_dims, check_rotary_dim);
  std::ranges::for_each(needs.delta_nets, check_delta_net_support);
  return scratch_bytes_for(gpu_, needs, tuning_) + MoeMemory(needs).end +
         lora_partial_bytes(needs, tuning_);
}

std::size_t CudaPlanner::collective_bytes(const MeshOptions& options, int local_ranks,
                                          int rank) const {
  std::size_t bytes = 0;
  for (const LocalGroup& group : local_groups(options, local_ranks)) {
    const auto member = std::ranges::find(group.members, rank - options.first_local_rank);
    if (member == group.members.end()) continue;
    const int rank_in_group = group.first_rank + static_cast<int>(member - group.members.begin());
    bytes += choose_transport(known_facts(options, group, tuning_), kMostPeers).why_nccl
                 ? nccl_column_bytes(options, group, rank_in_group)
                 : staging_for(options, group, most_channels(gpu_)).end;
  }
  return bytes;
}

std::size_t CudaPlanner::attention_plan_bytes(const AttentionShape& shape,
                                              const StepLimits& limits) const {
  if (shape.is_latent()) return LatentPlanner(gpu_, tuning_, shape).plan_bytes(limits);
  return AttentionPlanner(gpu_, tuning_, shape).plan_bytes(limits);
}

void CudaPlanner::plan_attention(const Context& context, const AttentionShape& shape,
                                 std::span<const SequenceSpan> sequences, const Step& step,
                                 std::span<std::byte> plan) const {
  if (shape.is_sparse() && context.workspace != nullptr) {
    check_lengths(sequences, context.workspace->needs.max_length);
  }
  const Gpu gpu = gpu_.within(context.sm_budget);
  if (shape.is_latent()) return LatentPlanner(gpu, tuning_, shape).write(sequences, step, plan);
  AttentionPlanner(gpu, tuning_, shape).write(sequences, step, plan);
}

std::optional<SharingCost> CudaPlanner::sharing_cost(DType cache_type) const {
  // Its sums would depend on the batch.
  if (tuning_.is_deterministic()) return std::nullopt;
  // A tile of queries takes a little longer than reading 16-bit keys does, whatever their type.
  const double reads = (gpu_.has.wgmma ? 1.25 : 2) * (cache_type == DType::kFloat8 ? 2 : 1);
  // Below this, L2 serves the repeated reads in less time than the added kernels take.
  return SharingCost{.reads = reads, .bytes = 0x1p20 * tuning_.get("shared_mib", 192)};
}

std::size_t CudaPlanner::state_plan_bytes(const StepLimits& limits) const {
  return state_plan_size(limits);
}

void CudaPlanner::plan_states(std::span<const StateSpan> spans, std::span<std::byte> plan) const {
  write_state_plan(tuning_, spans, plan);
}

}  // namespace sailfin::cuda
