#include "models/decoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <variant>

namespace sailfin {
namespace {

void reduce_and_norm(MicroBatch& batch, const AddNormArgs& args, bool is_exact) {
  Group* const group = batch.groups.tp_group;
  if (group == nullptr) return batch.ops.add_norm(batch.context, args);
  batch.communicate([&](const Context& context) { group->add_norm(context, args, is_exact); });
}

}  // namespace

DecoderWeights::DecoderWeights(Loader& loader, const ModelSpec& config, const Shard& shard)
    : vocabulary(loader, config, shard) {
  for (std::size_t index = 0; index < config.layers.size(); ++index) {
    layers.emplace_back(loader, Decoder::layer_module(index), config, config.layers[index], shard);
  }
  norm = loader.norm("model.norm", config.hidden_size, config);
}

Decoder::Decoder(Loader& loader, const ModelSpec& config, const Shard& shard,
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
  stages_.emplace_back([this](MicroBatch& batch) {
    const Activations& x = batch.activations;
    const bool is_divided = partition_.tp_size > 1;
    if (is_divided) batch.context.stream->zero(x.residual.data, x.residual.bytes());
    batch.input = {x.normed, layers().front().self_attn.input().format};
    vocabulary().embed(batch, is_divided ? x.partial : x.residual);
    reduce_and_norm(batch,
                    {.partial = is_divided ? x.partial : Matrix(),
                     .residual = x.residual,
                     .norm = layers().front().input_layernorm,
                     .output = batch.input},
                    /*is_exact=*/true);
  });
}

void Decoder::add_layer(std::size_t index, const AttentionShape& shape, std::size_t plan) {
  const DecoderLayer& layer = layers()[index];
  const bool is_last = index + 1 == layers().size();
  last_attention_ = stages_.size();
  stages_.emplace_back([&layer, shape, plan, index](const MicroBatch& batch) {
    layer.self_attn.attend(batch, shape, batch.part.plans[plan], batch.args.caches[index]);
  });
  if (is_last) stages_.emplace_back([this](MicroBatch& batch) { keep_rows(batch); });
  stages_.emplace_back([&layer](MicroBatch& batch) { layer.self_attn.project(batch); });

  const auto add_feed_forward = [&](const auto& mlp) {
    add_norm(layer.post_attention_layernorm, mlp.input());
    mlp.add_stages(stages_);
    if (is_last) return add_norm(weights_.norm, {});
    const DecoderLayer& next = layers()[index + 1];
    add_norm(next.input_layernorm, next.self_attn.input());
  };
  std::visit(add_feed_forward, layer.mlp);
}

void Decoder::add_norm(const RmsNorm& norm, const SublayerInput& input) {
  stages_.emplace_back([=](MicroBatch& batch) {
    const Activations& x = batch.activations;
    batch.input = {input.is_gathered ? batch.gathered.own_rows(batch.gathered.hidden) : x.normed,
                   input.format};
    reduce_and_norm(batch, {batch.output, x.residual, norm, batch.input}, /*is_exact=*/false);
  });
}

/// Moves the kept rows to where the rest of the layer reads them, by way of buffers that are free.
/// A second half may put them in the memory of the first, which has dropped its own rows by then.
void Decoder::keep_rows(MicroBatch& batch) const {
  const std::vector<std::int32_t>& kept_by_dp_rank = batch.part.shape.kept;
  if (kept_by_dp_rank.empty()) return;
  const std::int32_t count = kept_by_dp_rank[partition_.dp_rank()];
  const std::int32_t* rows = batch.args.kept_rows + batch.first_kept;
  Activations kept = batch.activations.slice(0, count);
  kept.attended.data = kept.qkv.data;
  kept.residual = buffers_.chosen.slice(batch.first_kept, count);
  kept.normed = buffers_.tokens.normed.slice(batch.first_kept, count);
  batch.ops.gather_rows(batch.context, {buffers_.tokens.attended, rows, kept.attended});
  batch.ops.gather_rows(batch.context, {buffers_.tokens.residual, rows, kept.residual});
  batch.activations = kept;
  batch.gathered = batch.gathered.slice(0, kept_by_dp_rank, partition_.dp_rank());
  batch.cache_slots = nullptr;
}

}  // namespace sailfin
