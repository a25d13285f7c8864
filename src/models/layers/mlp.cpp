#include "models/layers/mlp.h"

#include "checkpoint/sharding/sharding.h"

namespace sailfin {

GatedMlp::GatedMlp(Loader& loader, const MlpPlace& place, const ModelSpec& config) {
  const std::vector<WeightRequest> requests = weights(place, config);
  gate_up_proj_ = loader.weight(requests.front());
  down_proj_ = loader.weight(requests.back());
}

std::vector<WeightRequest> GatedMlp::weights(const MlpPlace& place, const ModelSpec& config) {
  const auto& [name, module, width, share] = place;
  WeightRequest gate_up = {
      .name = name + ".gate_up_proj",
      .modules = {{module + ".gate_proj", width}, {module + ".up_proj", width}},
      .stacked = StackedTensor{module + ".gate_up_proj.weight"},
      .columns = config.hidden_size,
      .has_bias = config.has_mlp_bias,
      .activation = ActivationFn::kSwiGlu,
      .gating = config.gating};
  if (config.has_mlp_bias) gate_up.stacked.reset();
  WeightRequest down = {.name = name + ".down_proj",
                        .modules = {{module + ".down_proj", config.hidden_size}},
                        .columns = width,
                        .has_bias = config.has_mlp_bias};
  if (share.count < width) divide_gated_pair(gate_up, down, share);
  return {gate_up, down};
}

void GatedMlp::add_stages(std::vector<Stage>& stages) const {
  stages.emplace_back([this](MicroBatch& batch) { run(batch); });
}

void GatedMlp::run(MicroBatch& batch) const {
  const Activations& x = batch.activations;
  const Activation gated(narrowed(x.gated, gate_up_proj_->outputs()),
                         gate_up_proj_->output_format_for(*down_proj_));
  batch.ops.linear(batch.context, {batch.input, gate_up_proj_, gated});
  batch.ops.linear(batch.context, {gated, down_proj_, x.partial});
  batch.output = x.partial;
}

}  // namespace sailfin
