#include "backends/cpu/cpu_planner.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/cache_layout.h"
#include "backends/cpu/moe.h"
#include "backends/cpu/span_list.h"
#include "core/error.h"

namespace sailfin::cpu {
namespace {

void check_sparse(const SparseShape& sparse) {
  if (!std::has_single_bit<std::uint32_t>(sparse.block_size)) {
    fail("sparse attention has blocks of {} tokens, but needs a power of two", sparse.block_size);
  }
  if (sparse.first_blocks + sparse.local_blocks > sparse.blocks) {
    fail("sparse attention takes {} blocks, too few for {} first and {} local ones", sparse.blocks,
         sparse.first_blocks, sparse.local_blocks);
  }
}

}  // namespace

void CpuPlanner::check_support(DType /*type*/, const AttentionShape& shape) const {
  if (shape.head_dim % 2 != 0) {
    fail("head_dim is {}, but rotary embeddings need an even one", shape.head_dim);
  }
  if (shape.is_latent() && shape.head_dim % kRunLength != 0) {
    fail("kv_lora_rank is {}, but latent attention needs a multiple of {}", shape.head_dim,
         kRunLength);
  }
  if (shape.is_sparse()) check_sparse(shape.sparse);
}

std::size_t CpuPlanner::workspace_bytes(const WorkspaceNeeds& needs) const {
  std::int64_t absorbed = 0;
  for (const AttentionShape& shape : needs.attention) {
    if (shape.is_latent()) absorbed = std::max(absorbed, absorbed_floats(shape));
  }
  return MoeWorkspace::bytes(needs) + sizeof(float) * absorbed * needs.limits.rows;
}

std::size_t CpuPlanner::attention_plan_bytes(const AttentionShape& /*shape*/,
                                             const StepLimits& limits) const {
  return SpanList<SequenceSpan>::bytes(limits);
}

void CpuPlanner::plan_attention(const Context& /*context*/, const AttentionShape& /*shape*/,
                                std::span<const SequenceSpan> sequences, const Step& /*step*/,
                                std::span<std::byte> plan) const {
  SpanList<SequenceSpan>::write(sequences, plan);
}

std::size_t CpuPlanner::state_plan_bytes(const StepLimits& limits) const {
  return SpanList<StateSpan>::bytes(limits);
}

void CpuPlanner::plan_states(std::span<const StateSpan> spans, std::span<std::byte> plan) const {
  SpanList<StateSpan>::write(spans, plan);
}

}  // namespace sailfin::cpu
