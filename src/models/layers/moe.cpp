#include "models/layers/moe.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "checkpoint/sharding/sharding.h"

namespace sailfin {

/// Where a layer's experts are, and how much of each a rank has.
struct ExpertPlace {
  /// As in WeightRequest::name.
  std::string name;
  /// What the files call them.
  std::string module;
  std::int64_t hidden = 0;
  /// Of the intermediate width.
  Range share;
};

namespace {

GatedPair<WeightRequest> requests_for(const MoeSpec& spec, const ExpertPlace& place,
                                      std::int32_t expert) {
  const std::int32_t width = spec.intermediate_size;
  const auto module = [&](std::string_view projection, std::int64_t rows) {
    return Module{fmt::format("{}.{}.{}", place.module, expert, projection), rows};
  };
  const auto stacked = [&](const char* tensor) {
    return StackedTensor{place.module + tensor, expert, spec.routing.experts.value,
                         spec.is_interleaved};
  };
  GatedPair<WeightRequest> pair = {
      .gate_up = {.name = place.name,
                  .modules = {module(spec.names.gate, width), module(spec.names.up, width)},
                  .stacked = stacked(".gate_up_proj"),
                  .role = WeightRole::kExpert,
                  .columns = place.hidden,
                  .has_bias = spec.has_biases,
                  .activation = ActivationFn::kSwiGlu,
                  .gating = spec.gating},
      .down = {.name = place.name,
               .modules = {module(spec.names.down, place.hidden)},
               .stacked = stacked(".down_proj"),
               .role = WeightRole::kExpert,
               .columns = width,
               .has_bias = spec.has_biases}};
  if (place.share.count < width) divide_gated_pair(pair.gate_up, pair.down, place.share);
  return pair;
}

/// A shared expert's gate is one more row of the router, repeated to keep the logits aligned.
constexpr int kGateRows = 8;

/// Whether the shared expert can be one more of the routed ones, if it is stored as they are. That
/// spares a small step five kernels. Adapters reach it only as an MLP.
bool may_fuse_shared(const MoeSpec& spec, const ModelOptions& options) {
  // A GPU's limits.
  constexpr int kMostLogits = 512;
  constexpr int kMostChoices = 32;
  const Partition& partition = options.partition;
  return spec.shared_size == spec.intermediate_size && !spec.has_biases &&
         !partition.is_expert_parallel && partition.dp_size == 1 && options.lora.slots == 0 &&
         spec.routing.experts.value + kGateRows <= kMostLogits && spec.routing.top_k < kMostChoices;
}

bool can_stack(const Builder& builder, const GatedPair<WeightRequest>& one,
               const GatedPair<WeightRequest>& other) {
  return builder.have_one_scheme(one.gate_up, other.gate_up) &&
         builder.have_one_scheme(one.down, other.down);
}

/// As MoeArgs::expert_map.
std::vector<std::int32_t> expert_map_of(GlobalExpertCount experts, const Range& local) {
  std::vector<std::int32_t> map(experts.value, kAbsentExpert);
  std::iota(map.begin() + local.first, map.begin() + local.end(), 0);
  return map;
}

/// Tokens travel only among the ranks that have the same TP rank. The sum within a TP group then
/// adds the experts of the other TP ranks. A shared expert's output joins the sum on the token's
/// own rank, so that rank is always a destination.
std::vector<std::int32_t> holders_of(const MoeSpec& spec, Partition partition) {
  std::vector<std::int32_t> holders(
      spec.routing.experts.value, spec.shared_size > 0 ? destination_bit(partition.dp_rank()) : 0);
  for (partition.rank = partition.tp_rank(); partition.rank < partition.ranks();
       partition.rank += partition.tp_size) {
    const Range experts = spec.experts_of(partition);
    for (std::int64_t expert = experts.first; expert < experts.end(); ++expert) {
      holders[expert] |= destination_bit(partition.dp_rank());
    }
  }
  return holders;
}

}  // namespace

Moe::Moe(Builder& builder, const std::string& layer, const MoeSpec& spec)
    : Sublayer(layer_norm(builder, layer, spec.names.norm, spec.norm)),
      partition_(builder.partition()),
      routing_(spec.routing) {
  const MoeNames& names = spec.names;
  const auto within = [](const std::string& module, std::string_view name) {
    return name.empty() ? module : fmt::format("{}.{}", module, name);
  };
  const std::string block = within(layer, names.block);
  // Where transformers stacks the experts, it calls every family's block "mlp".
  const std::string stored =
      block != layer && builder.holds(layer + ".mlp") ? layer + ".mlp" : block;
  const std::int64_t hidden = builder.model().hidden_size;
  WeightRequest router = {.name = within(block, names.router),
                          .modules = {{within(stored, names.router), routing_.experts.value}},
                          .role = WeightRole::kRouter,
                          .columns = hidden};
  const Range share = partition_.is_expert_parallel
                          ? Range{0, spec.intermediate_size}
                          : share_of(spec.intermediate_size, partition_.ranks(), partition_.rank);
  const ExpertPlace place = {block + ".experts", stored + ".experts", hidden, share};
  const std::string shared_gate = stored + ".shared_expert_gate";
  const MlpSpec shared_mlp = {spec.shared_size, spec.gating};
  GatedPair<WeightRequest> shared;
  if (may_fuse_shared(spec, builder.options())) {
    shared = mlp_requests(builder, within(block, names.shared), within(stored, names.shared),
                          shared_mlp);
    // Sizing has no tensors, and must ask for the same memory.
    GatedMlp::reserve(builder, shared_mlp, shared);
    if (can_stack(builder, shared, requests_for(spec, place, 0)) &&
        !(spec.has_shared_gate && builder.is_quantized(router))) {
      routing_.shared = spec.has_shared_gate ? SharedWeight::kGated : SharedWeight::kOne;
    }
  }
  if (routing_.shared == SharedWeight::kGated) {
    router.modules.push_back({shared_gate, 1, {}, std::vector<std::int32_t>(kGateRows)});
  }
  gate_ = builder.weight(router);
  add_experts(builder, spec, place, shared);
  const auto for_each_expert = [&](std::string_view tensor, float dummy_value = 0) {
    return builder.floats({.tensor = within(stored, tensor),
                           .shape = {routing_.experts.value},
                           .dummy_value = dummy_value});
  };
  if (spec.has_selection_bias) {
    routing_.selection_bias = for_each_expert(stored == block ? names.bias : names.renamed_bias);
  }
  if (spec.has_biases) routing_.logit_bias = for_each_expert(fmt::format("{}.bias", names.router));
  if (!names.expert_scales.empty())
    routing_.expert_scales = for_each_expert(names.expert_scales, 1);
  if (spec.shared_size == 0 || routing_.shared != SharedWeight::kNone) return;
  shared_experts_.emplace(builder, within(block, names.shared), within(stored, names.shared),
                          shared_mlp);
  if (spec.has_shared_gate) shared_gate_ = builder.floats({shared_gate + ".weight", {1, hidden}});
}

void Moe::add_experts(Builder& builder, const MoeSpec& spec, const ExpertPlace& place,
                      const GatedPair<WeightRequest>& shared) {
  Range local = spec.experts_of(partition_);
  local.count += routing_.all_experts() - routing_.experts.value;
  expert_map_ = builder.upload(expert_map_of({routing_.all_experts()}, local));
  if (partition_.dp_size > 1) holders_ = builder.upload(holders_of(spec, partition_));
  experts_ = builder.experts(local, [&](std::int32_t expert) {
    return expert < routing_.experts.value ? requests_for(spec, place, expert) : shared;
  });
  // Sizing has no tensors, and may run hundreds of times in a search.
  if (builder.holds(place.module)) {
    for (std::int32_t expert = 0; expert < routing_.experts.value; ++expert) {
      if (!local.contains(expert)) builder.skip(fmt::format("{}.{}", place.module, expert));
    }
  }
  MoeNeeds& needs = builder.workspace().moe;
  const int spare = may_fuse_shared(spec, builder.options()) ? 1 : 0;
  needs = {.experts = {std::max(needs.experts.value, routing_.experts.value + spare * kGateRows)},
           .top_k = std::max(needs.top_k, routing_.top_k + spare),
           .hidden = place.hidden,
           .intermediate = std::max(needs.intermediate, place.share.count),
           .dp_size = partition_.dp_size};
}

void Moe::add_stages(Stages& stages) const {
  if (partition_.dp_size > 1) {
    stages.add([this](MicroBatch& batch) { dispatch(batch); });
    stages.add([this](MicroBatch& batch) { combine(batch); });
    return;
  }
  stages.add([this](MicroBatch& batch) {
    share_and_route(batch);
    // An all-reduce needs the sum.
    const Matrix& memory = batch.states.partial;
    const Partial sum = partition_.tp_size > 1 ? Partial(memory) : Partial(memory, *experts_.down);
    run_experts(batch, batch.input.matrix(), batch.cache_slots, sum);
    batch.output = sum;
  });
}

// Halves of a step take turns before and after the routed experts. Those outweigh attention, so
// the shared expert goes to attention's side, where it hides more of the other half's collective.
void Moe::share_and_route(MicroBatch& batch) const {
  if (shared_experts_) shared_experts_->run(batch);
  if (shared_gate_ != nullptr) {
    batch.ops.gate_rows(batch.context, {batch.input.matrix(), shared_gate_, batch.output.matrix()});
  }
  batch.ops.linear(batch.context,
                   {router_input(batch), gate_, batch.gathered.own_rows(logits_of(batch))});
}

void Moe::run_experts(const MicroBatch& batch, const Matrix& input, const std::int32_t* cache_slots,
                      const Partial& output) const {
  batch.ops.moe(batch.context, {.input = input,
                                .logits = logits_of(batch),
                                .routing = routing_,
                                .expert_map = expert_map_,
                                .cache_slots = cache_slots,
                                .gate_up = experts_.gate_up,
                                .down = experts_.down,
                                .shared = shared_experts_ ? batch.output.matrix() : Matrix(),
                                .output = output,
                                .first_shared_row = batch.gathered.own.first});
}

void Moe::dispatch(MicroBatch& batch) const {
  const GatheredTokens& gathered = batch.gathered;
  const Matrix logits = logits_of(batch);
  share_and_route(batch);
  batch.ops.route_to_ranks(batch.context,
                           {.logits = gathered.own_rows(logits),
                            .routing = routing_,
                            .cache_slots = batch.cache_slots,
                            .holders = holders_,
                            .destinations = gathered.tokens.destinations + gathered.own.first});
  batch.communicate([&](const Context& context) {
    batch.groups.dp_group->dispatch(context, {gathered.tokens, gathered.hidden, logits});
  });
}

void Moe::combine(MicroBatch& batch) const {
  const GatheredTokens& gathered = batch.gathered;
  run_experts(batch, gathered.hidden, gathered.tokens.destinations, gathered.partials);
  batch.output = batch.states.partial;
  batch.communicate([&](const Context& context) {
    batch.groups.dp_group->combine(context,
                                   {gathered.tokens, gathered.partials, batch.states.partial});
  });
}

/// The first ranks take one more each if the experts do not divide evenly.
Range MoeSpec::experts_of(const Partition& partition) const {
  if (!partition.is_expert_parallel) return {0, routing.experts.value};
  const std::int64_t each = routing.experts.value / partition.ranks();
  const std::int64_t spare = routing.experts.value % partition.ranks();
  return {partition.rank * each + std::min<std::int64_t>(partition.rank, spare),
          each + (partition.rank < spare ? 1 : 0)};
}

std::optional<std::string> MoeSpec::obstacle(const Partition& partition) const {
  if (partition.is_expert_parallel && routing.experts.value < partition.ranks()) {
    return fmt::format("the model's {} experts are too few for {} ranks", routing.experts.value,
                       partition.ranks());
  }
  if (!partition.is_expert_parallel && intermediate_size < partition.ranks()) {
    return fmt::format("the model's experts are too narrow for {} ranks", partition.ranks());
  }
  return shared_size > 0 ? partition.obstacle_to_share(shared_size) : std::nullopt;
}

std::unique_ptr<Sublayer> MoeSpec::build(Builder& builder, const std::string& layer) const {
  return std::make_unique<Moe>(builder, layer, *this);
}

}  // namespace sailfin
