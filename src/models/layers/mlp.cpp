#include "models/layers/mlp.h"

#include <fmt/core.h>

#include "checkpoint/sharding/sharding.h"

namespace sailfin {
namespace {

class Mlp final : public Sublayer {
 public:
  Mlp(Builder& builder, const std::string& layer, const std::string& module, const MlpSpec& spec)
      : Sublayer(layer_norm(builder, layer, spec.norm_name, spec.norm)),
        mlp_(builder, layer + ".mlp", module, spec) {}

  SublayerInput input() const override { return {mlp_.input_format()}; }
  void add_stages(Stages& stages) const override {
    stages.add([this](MicroBatch& batch) { mlp_.run(batch); });
  }

 private:
  GatedMlp mlp_;
};

}  // namespace

std::optional<std::string> MlpSpec::obstacle(const Partition& partition) const {
  return partition.obstacle_to_share(intermediate_size);
}

std::unique_ptr<Sublayer> MlpSpec::build(Builder& builder, const std::string& layer) const {
  const std::string usual = layer + ".mlp";
  const std::string other = fmt::format("{}.{}", layer, alias);
  const bool has_alias = !builder.holds(usual) && builder.holds(other);
  return std::make_unique<Mlp>(builder, layer, has_alias ? other : usual, *this);
}

GatedPair<WeightRequest> mlp_requests(const Builder& builder, const std::string& name,
                                      const std::string& module, const MlpSpec& spec) {
  const std::int64_t hidden = builder.model().hidden_size;
  const std::int64_t width = spec.intermediate_size;
  WeightRequest gate_up = {
      .name = name + ".gate_up_proj",
      .modules = {{module + ".gate_proj", width}, {module + ".up_proj", width}},
      .stacked = StackedTensor{module + ".gate_up_proj.weight"},
      .columns = hidden,
      .has_bias = spec.has_bias,
      .activation = ActivationFn::kSwiGlu,
      .gating = spec.gating};
  if (spec.has_bias) gate_up.stacked.reset();
  WeightRequest down = {.name = name + ".down_proj",
                        .modules = {{module + ".down_proj", hidden}},
                        .columns = width,
                        .has_bias = spec.has_bias};
  const Range share = builder.partition().share(width);
  if (share.count < width) divide_gated_pair(gate_up, down, share);
  return {gate_up, down};
}

GatedMlp::GatedMlp(Builder& builder, const std::string& name, const std::string& module,
                   const MlpSpec& spec) {
  const auto [gate_up, down] = mlp_requests(builder, name, module, spec);
  gate_up_proj_ = builder.projection(gate_up);
  down_proj_ = builder.projection(down);
  gated_ = reserve(builder, spec, {gate_up, down});
}

RowBuffer GatedMlp::reserve(Builder& builder, const MlpSpec& spec,
                            const GatedPair<WeightRequest>& requests) {
  builder.reserve(requests.gate_up);
  builder.reserve(requests.down);
  return builder.buffer({"gated", builder.partition().share(spec.intermediate_size).count});
}

void GatedMlp::run(MicroBatch& batch) const {
  run(batch, batch.input, batch.states.partial);
  batch.output = batch.states.partial;
}

void GatedMlp::run(const MicroBatch& batch, const Activation& input, const Matrix& output) const {
  const Activation gated(
      batch.rows_of(gated_),
      batch.format_for(gate_up_proj_.weight->output_format_for(*down_proj_.weight)));
  batch.project(gate_up_proj_, input, gated);
  batch.project(down_proj_, gated, output);
}

RmsNorm layer_norm(Builder& builder, const std::string& layer, std::string_view name,
                   const NormSpec& spec) {
  return builder.norm(fmt::format("{}.{}", layer, name), builder.model().hidden_size, spec);
}

}  // namespace sailfin
