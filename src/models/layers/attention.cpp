#include "models/layers/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/sharding/sharding.h"
#include "models/layers/attention_heads.h"

namespace sailfin {
namespace {

/// Half of each head of a projection that is twice as wide as `plain`.
Module halves_of(const Module& plain, std::int64_t head_dim, int half) {
  Module module = {plain.name, 2 * plain.rows};
  pick_of_heads(module, {plain.kept().first / head_dim, plain.kept().count / head_dim},
                2 * head_dim, {half * head_dim, head_dim});
  return module;
}

}  // namespace

std::optional<std::string> AttentionSpec::obstacle(const Partition& partition) const {
  const int tp_size = partition.tp_size;
  if (query_heads % tp_size != 0) {
    return fmt::format("the model's {} attention heads do not divide among {} ranks", query_heads,
                       tp_size);
  }
  if (kv_heads % tp_size != 0 && tp_size % kv_heads != 0) {
    return fmt::format("the model's {} KV heads can be neither divided among {} ranks nor repeated",
                       kv_heads, tp_size);
  }
  return std::nullopt;
}

std::unique_ptr<Sublayer> AttentionSpec::build(Builder& builder, const std::string& layer) const {
  return std::make_unique<Attention>(builder, layer, *this, AttentionParts(builder, layer, *this));
}

AttentionParts::AttentionParts(const Builder& builder, const std::string& layer,
                               const AttentionSpec& spec)
    : module(layer + ".self_attn") {
  const ModelOptions& options = builder.options();
  const std::int64_t hidden = builder.model().hidden_size;
  const Module q = heads_of(module + ".q_proj", spec.query_heads, spec.head_dim, options.partition);
  const Module k = heads_of(module + ".k_proj", spec.kv_heads, spec.head_dim, options.partition);
  qkv = {.name = module + ".qkv_proj",
         .modules = {q,
                     k,
                     {spec.projects_values_as_keys ? k.name : module + ".v_proj", k.rows, k.share}},
         .columns = hidden,
         .has_bias = spec.has_qkv_bias};
  if (spec.shared_cache) qkv.modules = {q};
  if (spec.has_output_gate) {
    qkv.modules.front() = halves_of(q, spec.head_dim, 0);
    qkv.modules.push_back(halves_of(q, spec.head_dim, 1));
  }
  output = {.name = module + ".o_proj",
            .modules = {{module + ".o_proj", hidden}},
            .columns = q.rows,
            .column_share = q.share,
            .has_bias = spec.has_output_bias};
  shape = {.query_heads = static_cast<std::int32_t>(q.kept().count / spec.head_dim),
           .kv_heads = static_cast<std::int32_t>(k.kept().count / spec.head_dim),
           .head_dim = spec.head_dim,
           .page_size = options.page_size,
           // A window that no context outgrows needs no plan of its own.
           .window = spec.window < options.max_length ? spec.window : 0};
  const std::size_t plane = size_of(options.cache_type()) * k.kept().count;
  cache = {.window = shape.window,
           .planes = {plane, plane},
           .spreadable_planes = 2,
           .heads = {{k.kept().first / spec.head_dim, shape.kv_heads}, spec.kv_heads},
           .divided_planes = 2};
}

Attention::Attention(Builder& builder, const std::string& layer, const AttentionSpec& spec,
                     const AttentionParts& parts)
    : Sublayer(builder.norm(layer + ".input_layernorm", builder.model().hidden_size, spec.norm)),
      qkv_proj_(builder.projection(parts.qkv)),
      o_proj_(builder.projection(parts.output)),
      rotations_(builder.rotations(spec.rope, spec.head_dim)),
      rotary_dim_(spec.rope.width),
      shape_(parts.shape),
      has_output_gate_(spec.has_output_gate),
      sees_whole_images_(spec.sees_whole_images),
      plan_(builder.attention_plan(parts.shape)),
      shares_cache_(spec.shared_cache.has_value()),
      cache_(shares_cache_ ? *spec.shared_cache
                           : builder.cache(parts.cache, builder.cache_scales(parts.module))),
      cache_type_(builder.options().cache_type()),
      qkv_(builder.buffer({"qkv", parts.qkv.kept_rows()})),
      attended_(builder.buffer({.name = "attended",
                                .columns = parts.output.kept_columns().count,
                                .starts_as_zeros = true})) {
  if (cache_ < builder.scales_of_caches().size())
    cache_scales_ = builder.scales_of_caches()[cache_];
  if (spec.has_qk_norm) {
    NormSpec query_norm = spec.norm;
    if (spec.score_scale)
      query_norm.gain = *spec.score_scale * std::sqrt(static_cast<float>(spec.head_dim));
    q_norm_ = builder.norm(parts.module + ".q_norm", spec.head_dim, query_norm);
    if (!shares_cache_) k_norm_ = builder.norm(parts.module + ".k_norm", spec.head_dim, spec.norm);
  }
  if (spec.has_value_norm && !shares_cache_)
    v_norm_ = builder.unit_norm(spec.head_dim, spec.norm.epsilon);
  if (spec.has_sinks) {
    const Range heads = {parts.output.kept_columns().first / spec.head_dim, shape_.query_heads};
    sinks_ = builder.floats({parts.module + ".sinks", {spec.query_heads}, {heads}});
    builder.workspace().layers.sink_head_dim = spec.head_dim;
  }
}

void Attention::add_stages(Stages& stages) const {
  stages.add_mixing([this](MicroBatch& batch) { mix(batch); }, /*spare=*/qkv_);
  stages.add_projection(o_proj_);
}

RopeCacheArgs Attention::rope_cache_args(const MicroBatch& batch, const Matrix& qkv) const {
  const CachePlanes& memory = batch.args.caches[cache_];
  AttentionShape shape = shape_;
  shape.foreign_heads = shape.kv_heads * (memory.spread - 1);
  return {.qkv = qkv,
          .shape = shape,
          .query_norm = q_norm_,
          .key_norm = k_norm_,
          .rotations = rotations_,
          .step = batch.part.steps[memory.group],
          .cache = layer_cache(memory, cache_type_, cache_scales_),
          .rotary_dim = rotary_dim_,
          .value_norm = v_norm_};
}

void Attention::mix(MicroBatch& batch) const {
  batch.mixed = batch.rows_of(attended_);
  if (batch.mixed.rows == 0) return;
  RopeCacheArgs rope = rope_cache_args(batch, batch.rows_of(qkv_));
  project(batch, rope.qkv);
  AttentionArgs attention = {.qkv = rope.qkv,
                             .shape = rope.shape,
                             .step = rope.step,
                             .plan = batch.part.plans[plan_],
                             .cache = rope.cache,
                             .output = batch.mixed,
                             .is_gated = has_output_gate_,
                             .sinks = sinks_};
  if (shares_cache_) rope.shape.kv_heads = 0;
  if (sees_whole_images_) attention.whole = batch.args.images.whole;
  if (batch.args.rope_positions != nullptr)
    rope.step.positions = batch.args.rope_positions + batch.first_row;
  attend(batch, batch.args.caches[cache_], rope, attention);
}

void Attention::project(const MicroBatch& batch, const Matrix& qkv) const {
  batch.project(qkv_proj_, batch.input, qkv);
}

void Attention::attend(const MicroBatch& batch, const CachePlanes& /*memory*/, RopeCacheArgs& rope,
                       AttentionArgs& attention) const {
  batch.ops.rope_cache(batch.context, rope);
  if (!batch.only_caches()) batch.ops.attention(batch.context, attention);
}

}  // namespace sailfin
