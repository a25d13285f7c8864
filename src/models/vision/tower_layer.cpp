#include "models/vision/tower_layer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace sailfin {
namespace {

/// Those of a projection whose first `turned_heads` heads take the RoPE's order.
std::vector<std::int32_t> rows_in_rope_order(const TowerSpec& spec, std::int64_t rows,
                                             std::int64_t turned_heads) {
  std::vector<std::int32_t> picked;
  if (spec.rope.order.empty() || turned_heads == 0) return picked;
  const std::int32_t head_dim = spec.heads.head_dim;
  for (std::int32_t row = 0; row < rows; ++row) {
    const std::int32_t inner = row % head_dim;
    picked.push_back(row / head_dim < turned_heads ? row - inner + spec.rope.order[inner] : row);
  }
  return picked;
}

std::vector<Module> qkv_modules(const TowerSpec& spec) {
  const auto module = [&](std::size_t index, std::int64_t heads, std::int64_t turned_heads) {
    const std::int64_t rows = heads * spec.heads.head_dim;
    return Module{.name = spec.names.qkv[index],
                  .rows = rows,
                  .picked = rows_in_rope_order(spec, rows, turned_heads)};
  };
  const std::int64_t queries = spec.heads.query_heads;
  const std::int64_t keys = spec.heads.kv_heads;
  if (spec.names.qkv.size() == 1) return {module(0, queries + 2 * keys, queries + keys)};
  return {module(0, queries, queries), module(1, keys, keys), module(2, keys, 0)};
}

}  // namespace

void TowerPass::multiply(const Matrix& input, const Weight* weight, const Matrix& output,
                         std::optional<Gelu> gelu) const {
  constexpr std::int64_t kTileRows = 256;
  const std::int64_t part =
      round_up(ceil_div(input.rows, ceil_div(input.rows, kMostProductRows)), kTileRows);
  for (std::int64_t first = 0; first < input.rows; first += part) {
    const std::int64_t rows = std::min(part, input.rows - first);
    if (gelu) {
      ops.linear_gelu(context,
                      {input.slice(first, rows), weight, *gelu, output.slice(first, rows)});
    } else {
      ops.linear(context, {input.slice(first, rows), weight, output.slice(first, rows)});
    }
  }
}

std::string TowerBuilder::name_of(const std::string& module) const {
  for (const auto& [usual, other] : spec.aliases) {
    if (module.starts_with(usual) && !builder.holds(usual) && builder.holds(other)) {
      return other + module.substr(usual.size());
    }
  }
  return module;
}

const Weight* TowerBuilder::linear(const std::string& module, std::int64_t rows,
                                   std::int64_t columns, bool has_bias) const {
  return builder.weight({.name = name_of(module),
                         .modules = {{name_of(module), rows}},
                         .role = WeightRole::kTower,
                         .columns = columns,
                         .has_bias = has_bias});
}

LayerNorm TowerBuilder::layer_norm(const std::string& module, std::int64_t width) const {
  const std::string name = name_of(module);
  return {builder.floats({.tensor = name + ".weight", .shape = {width}, .dummy_value = 1}),
          builder.floats({name + ".bias", {width}}), spec.epsilon};
}

TowerLayer::TowerLayer(const TowerBuilder& tower, std::int32_t index)
    : spec_(tower.spec), module_(fmt::format("{}.{}.", tower.name_of(spec_.layers_module), index)) {
  const TowerLayerNames& names = spec_.names;
  attention_norms_ = load_norms(tower, names.attention_norm, "post_attention_layernorm");
  mlp_norms_ = load_norms(tower, names.mlp_norm, "post_feedforward_layernorm");
  qkv_ = load_products(tower, qkv_modules(spec_), spec_.hidden);
  attention_output_ =
      load_products(tower, {{names.attention_output, spec_.hidden}}, spec_.query_width());
  std::vector<Module> up;
  up.reserve(names.up.size());
  for (const std::string& name : names.up) up.push_back({name, spec_.intermediate});
  up_ = load_products(tower, std::move(up), spec_.hidden, /*is_gated=*/names.up.size() > 1);
  down_ = load_products(tower, {{names.down, spec_.hidden}}, spec_.intermediate);
  if (spec_.has_gemma_layers) load_head_norms(tower);
}

TowerLayer::Norms TowerLayer::load_norms(const TowerBuilder& tower, const std::string& before,
                                         const char* after) const {
  if (!spec_.has_gemma_layers) return {.before = tower.layer_norm(module_ + before, spec_.hidden)};
  return {.rms_before = tower.builder.norm(module_ + before, spec_.hidden, {spec_.epsilon}),
          .rms_after = tower.builder.norm(module_ + after, spec_.hidden, {spec_.epsilon})};
}

TowerLayer::Products TowerLayer::load_products(const TowerBuilder& tower,
                                               std::vector<Module> modules, std::int64_t columns,
                                               bool is_gated) const {
  const auto load = [&](std::vector<Module> parts, ActivationFn activation) {
    for (Module& part : parts) {
      part.name = tower.name_of(module_ + part.name) + (spec_.has_gemma_layers ? ".linear" : "");
    }
    return tower.builder.weight({.name = parts.front().name,
                                 .modules = parts,
                                 .role = WeightRole::kTower,
                                 .columns = columns,
                                 .has_bias = !spec_.has_gemma_layers,
                                 .activation = activation,
                                 .gating = is_gated ? kGeluGating : Gating()});
  };
  if (!spec_.has_bounds) {
    return {{load(std::move(modules), is_gated ? ActivationFn::kSwiGlu : ActivationFn::kNone)}};
  }
  const auto bounds = [&](const std::string& tensor) {
    constexpr float kNone = std::numeric_limits<float>::infinity();
    return Bounds{tower.builder.floats({.tensor = tensor + "_min", .dummy_value = -kNone}),
                  tower.builder.floats({.tensor = tensor + "_max", .dummy_value = kNone})};
  };
  Products products;
  for (const Module& module : modules) {
    products.push_back({load({module}, ActivationFn::kNone),
                        bounds(module_ + module.name + ".input"),
                        bounds(module_ + module.name + ".output")});
  }
  return products;
}

void TowerLayer::load_head_norms(const TowerBuilder& tower) {
  const std::int64_t width = spec_.heads.head_dim;
  std::vector<Range> runs;
  runs.reserve(spec_.rope.order.size());
  for (const std::int32_t value : spec_.rope.order) runs.push_back({value, 1});
  const auto norm = [&](const char* tensor) {
    return RmsNorm{tower.builder.floats({module_ + tensor, {width}, runs, 1}), spec_.epsilon};
  };
  head_norms_ = {.query_norm = norm("self_attn.q_norm.weight"),
                 .key_norm = norm("self_attn.k_norm.weight"),
                 .value_norm = tower.builder.unit_norm(width, spec_.epsilon)};
}

void TowerLayer::begin(const TowerPass& pass) const {
  const Matrix residual = pass.rows_of(pass.buffers.residual, spec_.hidden);
  const Matrix normed = pass.rows_of(pass.buffers.normed, spec_.hidden);
  if (spec_.has_gemma_layers) {
    pass.ops.add_norm(pass.context, {{}, residual, attention_norms_.rms_before, normed});
  } else {
    pass.ops.add_layer_norm(pass.context, {{}, residual, attention_norms_.before, normed});
  }
}

void TowerLayer::run(const TowerPass& pass, const TowerLayer* next) const {
  const TowerBuffers& buffers = pass.buffers;
  const Matrix qkv = pass.rows_of(buffers.wide, spec_.qkv_width());
  const Matrix attended = pass.rows_of(buffers.normed, spec_.query_width());
  const Matrix partial = pass.rows_of(buffers.partial, spec_.hidden);
  project(pass, qkv_, pass.rows_of(buffers.normed, spec_.hidden), qkv);
  if (!spec_.rope.frequencies.empty()) {
    RotateHeadsArgs rotation = head_norms_;
    rotation.qkv = qkv;
    rotation.heads = spec_.heads;
    rotation.rotations = values_of<float>(buffers.rotations, 0);
    pass.ops.rotate_heads(pass.context, rotation);
  }
  const float scale =
      spec_.has_gemma_layers ? 1 : 1 / std::sqrt(static_cast<float>(spec_.heads.head_dim));
  pass.ops.packed_attention(pass.context, {.qkv = qkv,
                                           .heads = spec_.heads,
                                           .sequences = pass.tiles,
                                           .scale = scale,
                                           .output = attended});
  project(pass, attention_output_, attended, partial);
  end_sublayer(pass, attention_norms_, mlp_norms_);
  project(pass, down_, activate(pass), partial);
  end_sublayer(pass, mlp_norms_, next == nullptr ? Norms() : next->attention_norms_);
}

void TowerLayer::project(const TowerPass& pass, const Products& products, const Matrix& input,
                         const Matrix& output) const {
  if (!spec_.has_bounds) return pass.multiply(input, products.front().weight, output);
  const Matrix bounded = pass.rows_of(pass.buffers.bounded_input, input.columns);
  std::int64_t column = 0;
  for (const auto& [weight, before, after] : products) {
    const Matrix sums = pass.rows_of(pass.buffers.unbounded_output, weight->rows);
    pass.ops.clamp_values(pass.context, {input, before.least, before.most, bounded});
    pass.multiply(bounded, weight, sums);
    pass.ops.clamp_values(pass.context, {sums, after.least, after.most, output, column});
    column += weight->rows;
  }
}

Matrix TowerLayer::activate(const TowerPass& pass) const {
  const Matrix input = pass.rows_of(pass.buffers.normed, spec_.hidden);
  const Matrix output = pass.rows_of(pass.buffers.wide, spec_.intermediate);
  if (up_.size() == 1) {
    const bool is_gated = spec_.names.up.size() > 1;
    pass.multiply(input, up_.front().weight, output,
                  is_gated ? std::nullopt : std::optional(spec_.gelu));
    return output;
  }
  const Matrix values = pass.rows_of(pass.buffers.partial, spec_.intermediate);
  project(pass, {up_.front()}, input, output);
  project(pass, {up_.back()}, input, values);
  pass.ops.gate_values(pass.context, {output, values, kGeluGating});
  return output;
}

void TowerLayer::end_sublayer(const TowerPass& pass, const Norms& own, const Norms& next) const {
  const Matrix partial = pass.rows_of(pass.buffers.partial, spec_.hidden);
  const Matrix residual = pass.rows_of(pass.buffers.residual, spec_.hidden);
  const Matrix normed = pass.rows_of(pass.buffers.normed, spec_.hidden);
  if (spec_.has_gemma_layers) {
    pass.ops.sandwich_norm(pass.context, {.main = {partial, residual, next.rms_before, normed},
                                          .term_norm = own.rms_after});
  } else {
    pass.ops.add_layer_norm(pass.context, {partial, residual, next.before, normed});
  }
}

}  // namespace sailfin
