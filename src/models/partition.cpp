#include "models/partition.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/sharding/sharding.h"

namespace sailfin {
namespace {

Range heads_of(std::int64_t heads, const Partition& partition) {
  return {heads * partition.tp_rank() / partition.tp_size,
          std::max<std::int64_t>(heads / partition.tp_size, 1)};
}

/// The first ranks take one more each if the experts do not divide evenly.
Range whole_experts_of(std::int64_t experts, const Partition& partition) {
  const std::int64_t each = experts / partition.ranks();
  const std::int64_t spare = experts % partition.ranks();
  return {partition.rank * each + std::min<std::int64_t>(partition.rank, spare),
          each + (partition.rank < spare ? 1 : 0)};
}

}  // namespace

Shard::Shard(const ModelSpec& config, const Partition& partition)
    : partition(partition),
      query_heads(heads_of(config.query_heads, partition)),
      kv_heads(heads_of(config.kv_heads, partition)),
      vocabulary(share_of(config.vocab_size, partition.tp_size, partition.tp_rank())) {
  if (config.mlp_width() > 0) {
    mlp = share_of(config.mlp_width(), partition.tp_size, partition.tp_rank());
  }
  if (!config.has_experts()) return;
  if (config.moe.shared_size > 0) {
    shared_mlp = share_of(config.moe.shared_size, partition.tp_size, partition.tp_rank());
  }
  experts = {0, config.moe.routing.experts.value};
  expert_mlp = {0, config.moe.intermediate_size};
  if (partition.is_expert_parallel) {
    experts = whole_experts_of(experts.count, partition);
  } else {
    expert_mlp = share_of(expert_mlp.count, partition.ranks(), partition.rank);
  }
}

std::optional<std::string> obstacle(const ModelSpec& config, const Partition& partition) {
  const int tp_size = partition.tp_size;
  if (config.query_heads % tp_size != 0) {
    return fmt::format("the model's {} attention heads do not divide among {} ranks",
                       config.query_heads, tp_size);
  }
  if (config.kv_heads % tp_size != 0 && tp_size % config.kv_heads != 0) {
    return fmt::format("the model's {} KV heads can be neither divided among {} ranks nor repeated",
                       config.kv_heads, tp_size);
  }
  const auto is_too_small = [&](std::int64_t size) { return size > 0 && size < tp_size; };
  if (is_too_small(config.vocab_size) || is_too_small(config.mlp_width()) ||
      is_too_small(config.moe.shared_size)) {
    return fmt::format("the model's MLP or vocabulary is too small for {} ranks", tp_size);
  }
  if (!config.has_experts()) return std::nullopt;
  const std::int32_t experts = config.moe.routing.experts.value;
  if (partition.is_expert_parallel && experts < partition.ranks()) {
    return fmt::format("the model's {} experts are too few for {} ranks", experts,
                       partition.ranks());
  }
  if (!partition.is_expert_parallel && config.moe.intermediate_size < partition.ranks()) {
    return fmt::format("the model's experts are too narrow for {} ranks", partition.ranks());
  }
  return std::nullopt;
}

}  // namespace sailfin
