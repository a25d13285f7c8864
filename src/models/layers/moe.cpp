#include "models/layers/moe.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <string_view>
#include <utility>

#include "checkpoint/sharding/sharding.h"

namespace sailfin {
namespace {

struct MoeRequests {
  WeightRequest router;
  /// By local index.
  std::vector<WeightRequest> gate_up;
  std::vector<WeightRequest> down;
  /// The modules of the experts that are elsewhere.
  std::vector<std::string> absent;
  /// The tensor of Routing::selection_bias.
  std::string bias;
  MlpPlace shared;
};

MoeRequests requests_for(const TensorSource& tensors, const std::string& layer,
                         const ModelSpec& config, const Shard& shard) {
  const MoeNames& names = config.moe.names;
  const std::int32_t width = config.moe.intermediate_size;
  const std::int32_t experts = config.moe.routing.experts.value;
  const std::string block = fmt::format("{}.{}", layer, names.block);
  // Where transformers stacks the experts, it calls every family's block "mlp".
  const std::string stored = tensors.holds(layer + ".mlp") ? layer + ".mlp" : block;

  MoeRequests requests = {
      .router = {.name = block + ".gate",
                 .modules = {{stored + ".gate", experts}},
                 .role = WeightRole::kRouter,
                 .columns = config.hidden_size},
      .bias = stored + (stored == block ? "" : ".gate") + ".e_score_correction_bias",
      .shared = {block + ".shared_experts", stored + ".shared_experts", config.moe.shared_size,
                 shard.shared_mlp}};
  for (std::int32_t expert = 0; expert < experts; ++expert) {
    const auto module = [&](std::string_view projection, std::int64_t rows) {
      return Module{fmt::format("{}.experts.{}.{}", stored, expert, projection), rows};
    };
    WeightRequest gate_up = {
        .name = block + ".experts",
        .modules = {module(names.gate, width), module(names.up, width)},
        .stacked = StackedTensor{stored + ".experts.gate_up_proj", expert, experts},
        .role = WeightRole::kExpert,
        .columns = config.hidden_size,
        .activation = ActivationFn::kSwiGlu,
        .gating = config.gating};
    WeightRequest down = {.name = block + ".experts",
                          .modules = {module(names.down, config.hidden_size)},
                          .stacked = StackedTensor{stored + ".experts.down_proj", expert, experts},
                          .role = WeightRole::kExpert,
                          .columns = width};
    if (!shard.experts.contains(expert)) {
      requests.absent.push_back(fmt::format("{}.experts.{}", stored, expert));
      continue;
    }
    if (shard.expert_mlp.count < width) divide_gated_pair(gate_up, down, shard.expert_mlp);
    requests.gate_up.push_back(std::move(gate_up));
    requests.down.push_back(std::move(down));
  }
  return requests;
}

/// As MoeArgs::expert_map.
std::vector<std::int32_t> expert_map_of(GlobalExpertCount experts, const Range& local) {
  std::vector<std::int32_t> map(experts.value, kAbsentExpert);
  std::iota(map.begin() + local.first, map.begin() + local.end(), 0);
  return map;
}

/// Tokens travel only among the ranks that have the same TP rank. The sum within a
/// TP group then adds the experts of the other TP ranks. A shared expert's output joins the sum on
/// the token's own rank, so that rank is always a destination.
std::vector<std::int32_t> holders_of(const ModelSpec& config, Partition partition) {
  std::vector<std::int32_t> holders(
      config.moe.routing.experts.value,
      config.moe.shared_size > 0 ? destination_bit(partition.dp_rank()) : 0);
  for (partition.rank = partition.tp_rank(); partition.rank < partition.ranks();
       partition.rank += partition.tp_size) {
    const Range experts = Shard(config, partition).experts;
    for (std::int64_t expert = experts.first; expert < experts.end(); ++expert) {
      holders[expert] |= destination_bit(partition.dp_rank());
    }
  }
  return holders;
}

}  // namespace

MoeLayer::MoeLayer(Loader& loader, const std::string& layer, const ModelSpec& config,
                   const Shard& shard)
    : partition_(shard.partition),
      routing_(config.moe.routing),
      expert_map_(loader.upload(expert_map_of(routing_.experts, shard.experts))) {
  if (partition_.dp_size > 1) holders_ = loader.upload(holders_of(config, partition_));
  const MoeRequests requests = requests_for(loader.tensors(), layer, config, shard);
  gate_ = loader.weight(requests.router);
  gate_up_proj_ = loader.experts(requests.gate_up);
  down_proj_ = loader.experts(requests.down);
  for (const std::string& module : requests.absent) loader.skip(module);
  if (config.moe.has_selection_bias) {
    routing_.selection_bias = loader.bias(requests.bias, routing_.experts.value);
  }
  if (config.moe.shared_size > 0) shared_experts_.emplace(loader, requests.shared, config);
}

std::vector<WeightRequest> MoeLayer::weights(const TensorSource& tensors, const std::string& layer,
                                             const ModelSpec& config, const Shard& shard) {
  MoeRequests requests = requests_for(tensors, layer, config, shard);
  std::vector<WeightRequest> all = {std::move(requests.router)};
  std::ranges::move(requests.gate_up, std::back_inserter(all));
  std::ranges::move(requests.down, std::back_inserter(all));
  if (config.moe.shared_size > 0) {
    std::ranges::move(GatedMlp::weights(requests.shared, config), std::back_inserter(all));
  }
  return all;
}

void MoeLayer::add_stages(std::vector<Stage>& stages) const {
  if (partition_.dp_size > 1) {
    stages.emplace_back([this](MicroBatch& batch) { dispatch(batch); });
    stages.emplace_back([this](MicroBatch& batch) { combine(batch); });
    return;
  }
  stages.emplace_back([this](MicroBatch& batch) {
    share_and_route(batch);
    // An all-reduce needs the sum.
    const Matrix& memory = batch.activations.partial;
    batch.output = partition_.tp_size > 1 ? Partial(memory) : Partial(memory, *down_proj_);
    run_experts(batch, batch.input.matrix(), batch.cache_slots, batch.output);
  });
}

// Halves of a step take turns before and after the routed experts. Those outweigh attention, so
// the shared expert goes to attention's side, where it hides more of the other half's collective.
void MoeLayer::share_and_route(MicroBatch& batch) const {
  if (shared_experts_) shared_experts_->run(batch);
  const Matrix logits = batch.gathered.own_rows(batch.gathered.logits);
  batch.ops.linear(batch.context, {batch.input, gate_, logits});
}

void MoeLayer::run_experts(const MicroBatch& batch, const Matrix& input,
                           const std::int32_t* cache_slots, const Partial& output) const {
  batch.ops.moe(batch.context, {
                                   .input = input,
                                   .logits = batch.gathered.logits,
                                   .routing = routing_,
                                   .expert_map = expert_map_,
                                   .cache_slots = cache_slots,
                                   .gate_up = gate_up_proj_,
                                   .down = down_proj_,
                                   .shared = shared_experts_ ? batch.activations.partial : Matrix(),
                                   .output = output,
                                   .first_shared_row = batch.gathered.own.first,
                               });
}

void MoeLayer::dispatch(MicroBatch& batch) const {
  const GatheredTokens& gathered = batch.gathered;
  share_and_route(batch);
  batch.ops.route_to_ranks(batch.context,
                           {.logits = gathered.own_rows(gathered.logits),
                            .routing = routing_,
                            .cache_slots = batch.cache_slots,
                            .holders = holders_,
                            .destinations = gathered.tokens.destinations + gathered.own.first});
  batch.communicate([&](const Context& context) {
    batch.groups.dp_group->dispatch(context, {gathered.tokens, gathered.hidden, gathered.logits});
  });
}

void MoeLayer::combine(MicroBatch& batch) const {
  const GatheredTokens& gathered = batch.gathered;
  batch.output = batch.activations.partial;
  run_experts(batch, gathered.hidden, gathered.tokens.destinations, gathered.partials);
  batch.communicate([&](const Context& context) {
    batch.groups.dp_group->combine(context,
                                   {gathered.tokens, gathered.partials, batch.activations.partial});
  });
}

}  // namespace sailfin
