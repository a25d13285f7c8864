#include "models/layers/latent_attention.h"

#include <cstddef>

#include "models/layers/attention.h"
#include "models/layers/attention_heads.h"

namespace sailfin {
namespace {

/// The ops turn neighbours. So where halves turn together, the rows of each run of `head_rows` that
/// are its last `rope_dim` are picked from the two halves in turn.
Module with_rope_pairs(Module module, std::int32_t head_rows, const LatentAttentionSpec& spec) {
  if (spec.is_interleaved) return module;
  const std::int32_t first = head_rows - spec.shape.rope_dim;
  for (std::int32_t row = 0; row < module.rows; ++row) {
    const std::int32_t place = row % head_rows - first;
    module.picked.push_back(
        place < 0 ? row : row - place + place / 2 + place % 2 * spec.shape.rope_dim / 2);
  }
  return module;
}

/// What one rank has of a LatentAttentionSpec.
struct LatentParts {
  LatentParts(const Builder& builder, const std::string& layer, const LatentAttentionSpec& spec)
      : module(layer + ".self_attn") {
    const ModelOptions& options = builder.options();
    const std::int64_t hidden = builder.model().hidden_size;
    const auto [rope_dim, key_dim, value_dim] = spec.shape;
    shape = {.query_heads = spec.heads / options.partition.tp_size,
             .kv_heads = 1,
             .head_dim = spec.latent_dim,
             .page_size = options.page_size,
             .latent = spec.shape};
    const auto own_heads = [&](const char* name, std::int64_t head_rows) {
      return heads_of(module + name, spec.heads, head_rows, options.partition);
    };

    const std::int32_t cached = spec.latent_dim + rope_dim;
    compress = {
        .name = module + ".fused_qkv_a_proj",
        .modules = {with_rope_pairs({module + ".kv_a_proj_with_mqa", cached}, cached, spec)},
        .columns = hidden,
        .has_bias = spec.has_biases};
    const bool has_rank = spec.query_rank > 0;
    if (has_rank)
      compress.modules.insert(compress.modules.begin(), {module + ".q_a_proj", spec.query_rank});
    const Module q = own_heads(has_rank ? ".q_b_proj" : ".q_proj", key_dim + rope_dim);
    queries = {.name = q.name,
               .modules = {with_rope_pairs(q, key_dim + rope_dim, spec)},
               .columns = has_rank ? spec.query_rank : hidden};
    const Module kv = own_heads(".kv_b_proj", key_dim + value_dim);
    expand = {
        .name = kv.name, .modules = {kv}, .role = WeightRole::kLatent, .columns = spec.latent_dim};
    const Module values = own_heads(".o_proj", value_dim);
    output = {.name = values.name,
              .modules = {{values.name, hidden}},
              .columns = values.rows,
              .column_share = values.share,
              .has_bias = spec.has_biases};
    const std::size_t size = size_of(options.cache_type());
    cache = {.planes = {size * rope_dim, size * spec.latent_dim}};
  }

  std::string module;
  WeightRequest compress;
  WeightRequest queries;
  WeightRequest expand;
  WeightRequest output;
  AttentionShape shape;
  CacheNeed cache;
};

class LatentAttention final : public Sublayer {
 public:
  LatentAttention(Builder& builder, const std::string& layer, const LatentAttentionSpec& spec,
                  const LatentParts& parts)
      : Sublayer(builder.norm(layer + ".input_layernorm", builder.model().hidden_size, spec.norm)),
        compress_(builder.projection(parts.compress)),
        q_proj_(builder.projection(parts.queries)),
        o_proj_(builder.projection(parts.output)),
        projections_(builder.latent_projections(parts.expand, spec.shape)),
        latent_norm_(
            builder.norm(parts.module + ".kv_a_layernorm", spec.latent_dim, spec.latent_norm)),
        rotations_(builder.rotations(spec.rope, spec.shape.rope_dim)),
        score_scale_(spec.score_scale),
        shape_(parts.shape),
        plan_(builder.attention_plan(parts.shape)),
        cache_(builder.cache(parts.cache, builder.cache_scales(parts.module))),
        cache_type_(builder.options().cache_type()),
        cache_scale_(builder.scales_of_caches()[cache_].key),
        compressed_(builder.buffer({"compressed", parts.compress.kept_rows()})),
        queries_(builder.buffer(
            {"qkv", std::max(parts.queries.kept_rows(), parts.output.kept_columns().count)})),
        attended_(builder.buffer({.name = "attended",
                                  .columns = parts.output.kept_columns().count,
                                  .starts_as_zeros = true})) {
    if (spec.query_rank == 0) return;
    query_norm_ = builder.norm(parts.module + ".q_a_layernorm", spec.query_rank, spec.latent_norm);
    compressed_queries_ = builder.buffer({"compressed queries", spec.query_rank});
  }

  SublayerInput input() const override {
    return {compressed_queries_ ? compress_.weight->input_format() : ActivationFormat()};
  }

  void add_stages(Stages& stages) const override {
    stages.add_mixing([this](MicroBatch& batch) { mix(batch); }, /*spare=*/queries_);
    stages.add_projection(o_proj_);
  }

 private:
  void mix(MicroBatch& batch) const {
    batch.mixed = batch.rows_of(attended_);
    if (batch.mixed.rows == 0) return;
    const CachePlanes& memory = batch.args.caches[cache_];
    const LatentCacheArgs caching = {
        .compressed = batch.rows_of(compressed_),
        .shape = shape_,
        .query_norm = query_norm_,
        .latent_norm = latent_norm_,
        .rotations = rotations_,
        .step = batch.part.steps[memory.group],
        .cache = layer_cache(memory, cache_type_, {cache_scale_, cache_scale_}),
        .queries = compressed_queries_ ? batch.rows_of(*compressed_queries_) : Matrix()};
    batch.project(compress_, batch.input, caching.compressed);
    batch.ops.latent_cache(batch.context, caching);
    if (batch.only_caches()) return;

    const Matrix queries = narrowed(batch.rows_of(queries_), q_proj_.weight->rows);
    batch.project(q_proj_, compressed_queries_ ? caching.queries : batch.input, queries);
    batch.ops.latent_attention(batch.context, {.queries = queries,
                                               .shape = shape_,
                                               .projections = projections_,
                                               .rotations = rotations_,
                                               .scale = score_scale_,
                                               .step = caching.step,
                                               .plan = batch.part.plans[plan_],
                                               .cache = caching.cache,
                                               .output = batch.mixed});
  }

  Projection compress_;
  Projection q_proj_;
  Projection o_proj_;
  LatentProjections projections_;
  RmsNorm query_norm_;
  RmsNorm latent_norm_;
  const float* rotations_;
  float score_scale_;
  AttentionShape shape_;
  std::size_t plan_;
  std::size_t cache_;
  DType cache_type_;
  float cache_scale_;
  RowBuffer compressed_;
  std::optional<RowBuffer> compressed_queries_;
  /// It is also the spare for the output, and so at least as wide.
  RowBuffer queries_;
  RowBuffer attended_;
};

}  // namespace

std::optional<std::string> LatentAttentionSpec::obstacle(const Partition& partition) const {
  return AttentionSpec{.query_heads = heads, .kv_heads = 1}.obstacle(partition);
}

std::unique_ptr<Sublayer> LatentAttentionSpec::build(Builder& builder,
                                                     const std::string& layer) const {
  return std::make_unique<LatentAttention>(builder, layer, *this,
                                           LatentParts(builder, layer, *this));
}

}  // namespace sailfin
