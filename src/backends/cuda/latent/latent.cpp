#include "backends/cuda/latent/latent.h"

#include <cmath>

#include "backends/cuda/moe/moe_layer.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

const void* stack_of(const ExpertWeights* weights) {
  return static_cast<const PackedExperts&>(*weights).stack->values.get();
}

/// The kernels scale scores by head_dim^-0.5, and by the keys' scale whatever the cache's type.
float key_scale_for(const LatentAttentionArgs& args, int head_dim) {
  return args.cache.key_scale * args.scale * std::sqrt(static_cast<float>(head_dim));
}

void check_room(std::size_t bytes, std::span<std::byte> memory) {
  if (bytes <= memory.size()) return;
  fail("latent attention needs {} bytes of scratch memory; its workspace has {}", bytes,
       memory.size());
}

void absorb(const Queue& queue, LatentParams params, const AttentionScratch& scratch,
            std::span<std::byte> memory) {
  const LatentAttentionArgs& args = params.args;
  params.heads = args.shape.query_heads;
  params.absorbed = {memory.data(), args.queries.type, args.step.rows,
                     std::int64_t{params.heads} * kAbsorbedQuery};
  check_room(params.absorbed.bytes(), memory);
  AttentionArgs attention = {.qkv = params.absorbed,
                             .shape = args.shape,
                             .step = args.step,
                             .plan = args.plan,
                             .cache = args.cache,
                             .output = params.absorbed};
  attention.cache.key_scale = key_scale_for(args, kSplitHead);
  launch_absorb_queries(queue, params);
  launch_absorbed_attention(queue, attention, scratch);
  launch_project_outputs(queue, params);
}

void expand(const Queue& queue, LatentParams params, const AttentionShape& shape,
            const AttentionScratch& scratch, std::span<std::byte> memory) {
  const LatentAttentionArgs& args = params.args;
  const DType type = args.queries.type;
  const std::size_t dim_bytes = size_of(type) * args.step.prefill_keys * shape.kv_heads;
  check_room(dim_bytes * (kExpandedKey + kExpandedHead), memory);
  params.heads = shape.kv_heads;
  params.expanded = {.keys = memory.data(),
                     .values = memory.data() + dim_bytes * kExpandedKey,
                     .type = type,
                     .key_scale = key_scale_for(args, kExpandedHead),
                     .value_scale = args.cache.value_scale};
  for (; params.first_head < args.shape.query_heads; params.first_head += params.heads) {
    const auto from_first_head = [&](Matrix matrix, int width) {
      matrix.data =
          static_cast<std::byte*>(matrix.data) + size_of(type) * params.first_head * width;
      return matrix;
    };
    const PrefillParams prefill = {.args = {.qkv = from_first_head(args.queries, kExpandedKey),
                                            .shape = shape,
                                            .step = args.step,
                                            .plan = args.plan + offsetof(LatentHeader, expanded),
                                            .cache = params.expanded,
                                            .output = from_first_head(args.output, kExpandedHead)},
                                   .scratch = scratch,
                                   .has_packed_pages = true};
    launch_expand_latents(queue, params);
    launch_hopper_expanded_prefill(queue, prefill);
    launch_merge(queue, prefill);
  }
}

}  // namespace

void launch_absorbed_attention(const Queue& queue, const AttentionArgs& args,
                               const AttentionScratch& scratch) {
  if (args.step.rows == 0) return;
  const PrefillParams params = {
      .args = args, .scratch = scratch, .early_blocks = queue.tuning->get("latent_early", 4)};
  if (queue.tuning->is_deterministic()) return launch_portable_split_prefill(queue, params);
  (queue.gpu.has.wgmma ? launch_hopper_split_prefill : launch_portable_split_prefill)(queue,
                                                                                      params);
  launch_merge(queue, params);
}

void launch_latent_attention(const Queue& queue, const LatentAttentionArgs& args,
                             const AttentionScratch& scratch, std::span<std::byte> memory) {
  if (args.step.rows == 0) return;
  LatentParams params = {args, stack_of(args.projections.keys), stack_of(args.projections.values)};
  LayerCache& cache = params.args.cache;
  if (cache.type != DType::kFloat8) cache.key_scale = cache.value_scale = 1;
  const LatentPlanner planner(queue.gpu, *queue.tuning, args.shape);
  const int heads = planner.expanded_heads(args.step);
  // In this order, since the absorbed rows may have prefills among them.
  if (heads == 0 || args.step.decode_rows > 0) absorb(queue, params, scratch, memory);
  if (heads > 0) expand(queue, params, planner.expanded_shape(heads), scratch, memory);
}

}  // namespace sailfin::cuda
