#include "models/families/gemma4_layers.h"

#include <cmath>
#include <numbers>

#include "models/layers/vocabulary.h"

namespace sailfin {
namespace {

class ParallelMoe final : public Moe {
 public:
  ParallelMoe(Builder& builder, const std::string& layer, const ParallelMoeSpec& spec)
      : Moe(builder, layer, spec), mlp_(builder, layer + ".mlp", layer + ".mlp", spec.mlp) {
    const std::int64_t hidden = builder.model().hidden_size;
    const auto norm = [&](std::string_view name) {
      return layer_norm(builder, layer, name, spec.norm);
    };
    const float* const router_scale =
        builder.floats({.tensor = layer + ".router.scale",
                        .shape = {hidden},
                        // Dummy logits keep the variance that they have in other families.
                        .dummy_value = std::sqrt(static_cast<float>(hidden)),
                        .gain = 1 / std::sqrt(static_cast<float>(hidden))});
    mlp_input_ = {norm(spec.mlp.norm_name), builder.buffer({"mlp input", hidden})};
    router_input_ = {{router_scale, spec.norm.epsilon}, builder.buffer({"router input", hidden})};
    mlp_output_ = builder.buffer({"mlp output", hidden});
    sandwich = {.branch_norm = norm("post_feedforward_layernorm_2"),
                .side = NormedBuffer{norm("post_feedforward_layernorm_1"), mlp_output_}};
  }

  SublayerInput input() const override {
    SublayerInput input = Moe::input();
    input.extras = {mlp_input_, router_input_};
    return input;
  }

 private:
  Activation router_input(const MicroBatch& batch) const override {
    mlp_.run(batch, batch.rows_of(mlp_input_.buffer), batch.rows_of(mlp_output_));
    return batch.rows_of(router_input_.buffer);
  }

  GatedMlp mlp_;
  NormedBuffer mlp_input_;
  NormedBuffer router_input_;
  RowBuffer mlp_output_;
};

/// Each row has the inputs of all layers, and a second buffer is as wide.
struct LayerInputBuffers {
  LayerInputBuffers(Builder& builder, std::int64_t width)
      : inputs(builder.buffer({"layer inputs", width * std::ssize(builder.model().layers)})),
        spare(builder.buffer({"layer inputs' spare", inputs.columns})) {}

  RowBuffer inputs;
  RowBuffer spare;
};

/// Every rank has all of it, as no collective is that wide.
class LayerInputs final : public Sublayer {
 public:
  LayerInputs(Builder& builder, const ModelSpec& model, const LayerInputsSpec& spec)
      // It reads the residual, but the sum of the ranks' embeddings comes with a norm.
      : Sublayer(builder.unit_norm(model.hidden_size, model.norm.epsilon)),
        width_(spec.width),
        buffers_(builder, spec.width),
        table_scale_(rounded_to(builder.options().type, std::sqrt(static_cast<float>(width_)))),
        mean_scale_(builder.constants({1 / std::numbers::sqrt2_v<float>})) {
    const std::string table = model.body + "embed_tokens_per_layer";
    const std::string projection = model.body + "per_layer_model_projection";
    table_ = builder.weight({.name = table,
                             .modules = {{table, spec.vocab_size}},
                             .role = WeightRole::kEmbedding,
                             .columns = buffers_.inputs.columns});
    projection_ = builder.projection({.name = projection,
                                      .modules = {{projection, buffers_.inputs.columns}},
                                      .columns = model.hidden_size});
    // To divide a norm's input by the root of a number is to multiply its epsilon by that number.
    norm_ = builder.norm(model.body + "per_layer_projection_norm", width_,
                         {model.norm.epsilon * static_cast<float>(model.hidden_size)});
  }

  SublayerInput input() const override { return {}; }

  void add_stages(Stages& stages) const override {
    stages.add([this](MicroBatch& batch) {
      const Matrix inputs = batch.rows_of(buffers_.inputs);
      const Matrix projected = batch.rows_of(buffers_.spare);
      batch.ops.embed(batch.context, {.tokens = batch.part.step().tokens,
                                      .table = table_,
                                      .output = inputs,
                                      .scale = table_scale_});
      batch.project(projection_, batch.states.residual, projected);
      batch.ops.sandwich_norm(batch.context, {.main = {by_layer(projected), by_layer(inputs)},
                                              .term_norm = norm_,
                                              .residual_scale = mean_scale_});
      batch.output = {};
    });
  }

 private:
  /// With a row for each token and layer.
  Matrix by_layer(const Matrix& matrix) const {
    return {matrix.data, matrix.type, matrix.rows * matrix.columns / width_, width_};
  }

  std::int64_t width_;
  LayerInputBuffers buffers_;
  float table_scale_;
  const float* mean_scale_;
  const Weight* table_ = nullptr;
  Projection projection_;
  RmsNorm norm_;
};

/// The ranks divide it as they do an MLP.
class LayerInputGate final : public Sublayer {
 public:
  LayerInputGate(Builder& builder, const std::string& layer, const LayerInputGateSpec& spec)
      : Sublayer({}), buffers_(builder, spec.width) {
    const std::int64_t hidden = builder.model().hidden_size;
    const Range share = builder.partition().share(spec.width);
    const std::string gate = layer + ".per_layer_input_gate";
    const std::string projection = layer + ".per_layer_projection";
    gate_ = builder.projection(
        {.name = gate, .modules = {{gate, spec.width, share}}, .columns = hidden});
    projection_ = builder.projection({.name = projection,
                                      .modules = {{projection, hidden}},
                                      .columns = spec.width,
                                      .column_share = share});
    first_column_ = std::int64_t{spec.layer_index} * spec.width + share.first;
    gated_ = builder.buffer({"gated", share.count});
  }

  SublayerInput input() const override { return {}; }

  void add_stages(Stages& stages) const override {
    stages.add([this](MicroBatch& batch) {
      const Matrix inputs = batch.earlier_rows_of(buffers_.inputs, buffers_.spare);
      const Matrix gated = batch.rows_of(gated_);
      batch.project(gate_, batch.states.residual, gated);
      batch.ops.gate_values(batch.context,
                            {gated, {inputs, first_column_, gated.columns}, kGeluGating});
      batch.project(projection_, gated, batch.states.partial);
      batch.output = batch.states.partial;
    });
  }

 private:
  LayerInputBuffers buffers_;
  Projection gate_;
  Projection projection_;
  std::int64_t first_column_ = 0;
  RowBuffer gated_;
};

}  // namespace

std::optional<std::string> ParallelMoeSpec::obstacle(const Partition& partition) const {
  if (auto reason = MoeSpec::obstacle(partition)) return reason;
  return mlp.obstacle(partition);
}

std::unique_ptr<Sublayer> ParallelMoeSpec::build(Builder& builder, const std::string& layer) const {
  return std::make_unique<ParallelMoe>(builder, layer, *this);
}

std::optional<std::string> LayerInputsSpec::obstacle(const Partition& partition) const {
  return partition.obstacle_to_share(width);
}

std::unique_ptr<Sublayer> LayerInputsSpec::build(Builder& builder,
                                                 const std::string& /*layer*/) const {
  return std::make_unique<LayerInputs>(builder, builder.model(), *this);
}

std::optional<std::string> LayerInputGateSpec::obstacle(const Partition& partition) const {
  return partition.obstacle_to_share(width);
}

std::unique_ptr<Sublayer> LayerInputGateSpec::build(Builder& builder,
                                                    const std::string& layer) const {
  return std::make_unique<LayerInputGate>(builder, layer, *this);
}

}  // namespace sailfin
