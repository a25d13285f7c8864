#include "models/moe_layer.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <string_view>
#include <utility>

namespace sailfin {
namespace {

struct MoeRequests {
  WeightRequest router;
  /// By local index.
  std::vector<WeightRequest> gate_up;
  std::vector<WeightRequest> down;
};

MoeRequests requests_for(const TensorSource& tensors, const std::string& layer,
                         const ModelConfig& config, const ExpertMap& map) {
  const auto& [routing, width, names] = config.moe;
  const std::int32_t experts = routing.experts.value;
  const std::string block = fmt::format("{}.{}", layer, names.block);
  // Where transformers stacks the experts, it calls every family's block "mlp".
  const std::string stored = tensors.holds(layer + ".mlp") ? layer + ".mlp" : block;

  MoeRequests requests = {.router = {.name = block + ".gate",
                                     .modules = {{stored + ".gate", experts}},
                                     .role = WeightRole::kRouter,
                                     .columns = config.hidden_size}};
  requests.gate_up.resize(map.local_count.value);
  requests.down.resize(map.local_count.value);
  for (std::int32_t expert = 0; expert < experts; ++expert) {
    const std::int32_t local = map.local_of_global[expert];
    if (local == kAbsentExpert) continue;
    const auto module = [&](std::string_view projection, std::int64_t rows) {
      return Module{fmt::format("{}.experts.{}.{}", stored, expert, projection), rows};
    };
    requests.gate_up[local] = {
        .name = block + ".experts",
        .modules = {module(names.gate, width), module(names.up, width)},
        .stacked = StackedExpert{stored + ".experts.gate_up_proj", expert, experts},
        .role = WeightRole::kExpert,
        .columns = config.hidden_size,
        .activation = Activation::kSwiGlu};
    requests.down[local] = {
        .name = block + ".experts",
        .modules = {module(names.down, config.hidden_size)},
        .stacked = StackedExpert{stored + ".experts.down_proj", expert, experts},
        .role = WeightRole::kExpert,
        .columns = width};
  }
  return requests;
}

}  // namespace

ExpertMap ExpertMap::all_local(GlobalExpertCount experts) {
  ExpertMap map = {std::vector<std::int32_t>(experts.value), {experts.value}};
  std::iota(map.local_of_global.begin(), map.local_of_global.end(), 0);
  return map;
}

MoeLayer::MoeLayer(Loader& loader, const std::string& layer, const ModelConfig& config,
                   const ExpertMap& map)
    : routing_(config.moe.routing), expert_map_(loader.upload(map.local_of_global)) {
  const MoeRequests requests = requests_for(loader.tensors(), layer, config, map);
  gate_ = loader.weight(requests.router);
  gate_up_proj_ = loader.experts(requests.gate_up);
  down_proj_ = loader.experts(requests.down);
}

std::vector<WeightRequest> MoeLayer::weights(const TensorSource& tensors, const std::string& layer,
                                             const ModelConfig& config, const ExpertMap& map) {
  MoeRequests requests = requests_for(tensors, layer, config, map);
  std::vector<WeightRequest> all = {std::move(requests.router)};
  std::ranges::move(requests.gate_up, std::back_inserter(all));
  std::ranges::move(requests.down, std::back_inserter(all));
  return all;
}

void MoeLayer::run(const Pass& pass) const {
  const Activations& x = pass.activations;
  pass.ops.linear(pass.context, {.input = x.normed, .weight = gate_, .output = x.router_logits});
  pass.ops.moe(pass.context, {
                                 .input = x.normed,
                                 .logits = x.router_logits,
                                 .routing = routing_,
                                 .expert_map = expert_map_,
                                 .cache_slots = pass.cache_slots,
                                 .gate_up = gate_up_proj_,
                                 .down = down_proj_,
                                 .output = x.partial,
                                 .is_for_norm = true,
                             });
}

}  // namespace sailfin
