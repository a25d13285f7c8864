#include "models/decoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <variant>

namespace sailfin {
namespace {

void reduce_and_norm(Pass& pass, const AddNormArgs& args, bool is_exact) {
  Group* const group = pass.groups.within_lane;
  if (group == nullptr) return pass.ops.add_norm(pass.context, args);
  pass.communicate([&](const Context& context) { group->add_norm(context, args, is_exact); });
}

}  // namespace

DecoderWeights::DecoderWeights(Loader& loader, const ModelConfig& config, const Shard& shard)
    : vocabulary(loader, config, shard) {
  for (std::size_t index = 0; index < config.layers.size(); ++index) {
    layers.emplace_back(loader, Decoder::layer_module(index), config, config.layers[index], shard);
  }
  norm = loader.norm("model.norm", config.hidden_size, config);
}

Decoder::Decoder(Loader& loader, const ModelConfig& config, const Shard& shard,
                 const std::vector<AttentionShape>& shapes, const ActivationBuffers& buffers)
    : partition_(shard.partition), buffers_(buffers), weights_(loader, config, shard) {
  add_embedding();
  for (std::size_t index = 0; index < layers().size(); ++index) {
    const AttentionShape shape = attention_shape(config, config.layers[index], loader.options());
    add_layer(index, shape, std::ranges::find(shapes, shape) - shapes.begin());
  }
}

std::string Decoder::layer_module(std::size_t layer) {
  return fmt::format("model.layers.{}", layer);
}

void Decoder::add_embedding() {
  stages_.emplace_back([this](Pass& pass) {
    const Activations& x = pass.activations;
    const bool is_divided = partition_.width > 1;
    if (is_divided) pass.context.stream->zero(x.residual.data, x.residual.bytes());
    vocabulary().embed(pass, is_divided ? x.partial : x.residual);
    reduce_and_norm(pass,
                    {.partial = is_divided ? x.partial : Matrix(),
                     .residual = x.residual,
                     .norm = layers().front().input_layernorm,
                     .output = x.normed,
                     .reader = layers().front().self_attn.input().reader},
                    /*is_exact=*/true);
  });
}

void Decoder::add_layer(std::size_t index, const AttentionShape& shape, std::size_t plan) {
  const DecoderLayer& layer = layers()[index];
  const bool is_last = index + 1 == layers().size();
  last_attention_ = stages_.size();
  stages_.emplace_back([&layer, shape, plan, index](const Pass& pass) {
    layer.self_attn.attend(pass, shape, pass.part.plans[plan], pass.args.caches[index]);
  });
  if (is_last) stages_.emplace_back([this](Pass& pass) { keep_rows(pass); });
  stages_.emplace_back([&layer](const Pass& pass) { layer.self_attn.project(pass); });

  const auto add_feed_forward = [&](const auto& mlp) {
    add_norm(layer.post_attention_layernorm, mlp.input(), false);
    mlp.add_stages(stages_);
    if (is_last) return add_norm(weights_.norm, {}, mlp.leaves_sum_to_norm());
    const DecoderLayer& next = layers()[index + 1];
    add_norm(next.input_layernorm, next.self_attn.input(), mlp.leaves_sum_to_norm());
  };
  std::visit(add_feed_forward, layer.mlp);
}

void Decoder::add_norm(const RmsNorm& norm, const SublayerInput& input, bool follows_moe) {
  stages_.emplace_back([=](Pass& pass) {
    const Activations& x = pass.activations;
    reduce_and_norm(
        pass,
        {.partial = x.partial,
         .residual = x.residual,
         .norm = norm,
         .output = input.is_pooled ? pass.pooled.own_rows(pass.pooled.hidden) : x.normed,
         .reader = input.reader,
         .follows_moe = follows_moe},
        /*is_exact=*/false);
  });
}

/// Moves the kept rows to where the rest of the layer reads them, by way of buffers that are free.
/// A second half may put them in the memory of the first, which has dropped its own rows by then.
void Decoder::keep_rows(Pass& pass) const {
  const std::vector<std::int32_t>& kept_by_lane = pass.part.shape.kept;
  if (kept_by_lane.empty()) return;
  const std::int32_t count = kept_by_lane[partition_.lane()];
  const std::int32_t* rows = pass.args.kept_rows + pass.first_kept;
  Activations kept = pass.activations.slice(0, count);
  kept.attended.data = kept.qkv.data;
  kept.residual = buffers_.chosen.slice(pass.first_kept, count);
  kept.normed = buffers_.tokens.normed.slice(pass.first_kept, count);
  pass.ops.gather_rows(pass.context, {buffers_.tokens.attended, rows, kept.attended});
  pass.ops.gather_rows(pass.context, {buffers_.tokens.residual, rows, kept.residual});
  pass.activations = kept;
  pass.pooled = pass.pooled.slice(0, kept_by_lane, partition_.lane());
  pass.cache_slots = nullptr;
}

}  // namespace sailfin
