#include "models/vision/projector.h"

#include <algorithm>
#include <cmath>

namespace sailfin {
namespace {

using Kind = ProjectorStep::Kind;

/// The shape of what a step gives for `input`.
Matrix output_of(const ProjectorStep& step, Matrix input, std::int64_t patches_per_token) {
  if (step.kind == Kind::kLinear) input.columns = step.outputs;
  if (step.kind == Kind::kJoin) input.columns *= patches_per_token;
  if (step.kind == Kind::kJoin || step.kind == Kind::kPool) input.rows /= patches_per_token;
  return input;
}

}  // namespace

Projector::Projector(const TowerBuilder& tower, const ProjectorSpec& spec)
    : tower_(tower.spec), spec_(spec) {
  const std::int64_t patches = tower_.patches_per_token();
  Matrix token = {.rows = patches, .columns = tower_.hidden};
  std::size_t writes = 0;
  for (const ProjectorStep& step : spec.steps) {
    Tensors& own = tensors_.emplace_back();
    if (step.kind == Kind::kLayerNorm)
      own.layer_norm = tower.layer_norm(step.module, token.columns);
    if (step.kind == Kind::kLinear) {
      own.weight = tower.linear(step.module, step.outputs, token.columns, step.has_bias);
    }
    if (step.kind == Kind::kPool) own = load_pooling(tower, step.module);
    token = output_of(step, token, patches);
    if (step.kind == Kind::kJoin) continue;
    std::int64_t& width = widths_.at(writes++ % widths_.size());
    width = std::max(width, ceil_div(token.rows * token.columns, patches));
  }
}

// Gemma multiplies the mean by the root of its width, which overflows float16. Dividing the bias
// and the norm's epsilon instead gives the same result.
Projector::Tensors Projector::load_pooling(const TowerBuilder& tower, const std::string& module) {
  const std::int64_t hidden = tower.spec.hidden;
  const auto width = static_cast<float>(hidden);
  Tensors tensors = {.pooled_norm = tower.builder.unit_norm(hidden, tower.spec.epsilon / width)};
  if (module.empty()) return tensors;
  const std::string name = tower.name_of(module);
  tensors.pooling = {
      .bias = tower.builder.floats(
          {.tensor = name + ".std_bias", .shape = {hidden}, .gain = 1 / std::sqrt(width)}),
      .scale = tower.builder.floats(
          {.tensor = name + ".std_scale", .shape = {hidden}, .dummy_value = 1})};
  return tensors;
}

Matrix Projector::run(const TowerPass& pass) const {
  Matrix input = pass.rows_of(pass.buffers.residual, tower_.hidden);
  std::size_t writes = 0;
  for (std::size_t index = 0; index < spec_.steps.size(); ++index) {
    const ProjectorStep& step = spec_.steps[index];
    const Tensors& own = tensors_[index];
    Matrix output = output_of(step, input, tower_.patches_per_token());
    if (step.kind != Kind::kJoin) {
      output.data = (writes++ % 2 == 0 ? pass.buffers.partial : pass.buffers.wide).data;
    }
    if (step.kind == Kind::kLayerNorm) {
      pass.ops.add_layer_norm(pass.context, {{}, input, own.layer_norm, output});
    } else if (step.kind == Kind::kLinear) {
      pass.multiply(input, own.weight, output, step.gelu);
    } else if (step.kind == Kind::kPool) {
      pass.ops.pool_patches(pass.context, {input, own.pooling.bias, own.pooling.scale, output});
      JoinRowsArgs in_place = {.output = output};
      in_place.add(output, own.pooled_norm);
      pass.ops.join_rows(pass.context, in_place);
    }
    input = output;
  }
  return input;
}

}  // namespace sailfin
