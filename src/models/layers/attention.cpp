#include "models/layers/attention.h"

#include <fmt/core.h>

namespace sailfin {

namespace {

Range rows_of(const Range& heads, const ModelSpec& config) {
  return {heads.first * config.head_dim, heads.count * config.head_dim};
}

/// What the names of the indexer's modules start with. transformers has a spelling of its own.
std::string indexer_prefix(const TensorSource& tensors, const std::string& module) {
  return module + (tensors.holds(module + ".indexer") ? ".indexer." : ".index_");
}

WeightRequest qkv_request(const TensorSource& tensors, const std::string& module,
                          const ModelSpec& config, const LayerConfig& layer, const Shard& shard) {
  const Range kv_rows = rows_of(shard.kv_heads, config);
  WeightRequest request = {
      .name = module + ".qkv_proj",
      .modules = {{module + ".q_proj", config.query_width(), rows_of(shard.query_heads, config)},
                  {module + ".k_proj", config.kv_width(), kv_rows},
                  {module + ".v_proj", config.kv_width(), kv_rows}},
      .columns = config.hidden_size,
      .has_bias = config.has_qkv_bias};
  if (layer.has_indexer()) {
    const std::string indexer = indexer_prefix(tensors, module);
    request.modules.push_back({indexer + "q_proj", config.kv_width(), kv_rows});
    request.modules.push_back({indexer + "k_proj", config.head_dim});
  }
  return request;
}

WeightRequest output_request(const std::string& module, const ModelSpec& config,
                             const Shard& shard) {
  return {.name = module + ".o_proj",
          .modules = {{module + ".o_proj", config.hidden_size}},
          .columns = config.query_width(),
          .column_share = rows_of(shard.query_heads, config),
          .has_bias = config.has_output_bias};
}

MlpPlace mlp_place(const TensorSource& tensors, const std::string& layer, const ModelSpec& config,
                   const Shard& shard) {
  const std::string name = layer + ".mlp";
  // transformers may save a plain MLP under the name of the other layers' experts.
  const std::string other = fmt::format("{}.{}", layer, config.moe.names.block);
  return {name, !tensors.holds(name) && tensors.holds(other) ? other : name,
          config.intermediate_size, shard.mlp};
}

FeedForward load_feed_forward(Loader& loader, const std::string& module, const ModelSpec& config,
                              const LayerConfig& layer, const Shard& shard) {
  if (!layer.has_experts)
    return GatedMlp(loader, mlp_place(loader.tensors(), module, config, shard), config);
  return MoeLayer(loader, module, config, shard);
}

}  // namespace

SelfAttention::SelfAttention(Loader& loader, const std::string& module, const ModelSpec& config,
                             const LayerConfig& layer, const Shard& shard)
    : qkv_proj_(loader.weight(qkv_request(loader.tensors(), module, config, layer, shard))),
      o_proj_(loader.weight(output_request(module, config, shard))),
      rotary_dim_(config.rope.width),
      has_indexer_(layer.has_indexer()) {
  const ModelOptions& options = loader.options();
  const CacheScales scales = loader.cache_scales(module);
  cache_ = {.type = options.has_fp8_cache ? DType::kFloat8 : options.type,
            .key_scale = scales.key,
            .value_scale = scales.value,
            .index_type = options.type};
  if (config.has_qk_norm) {
    q_norm_ = loader.norm(module + ".q_norm", config.head_dim, config);
    k_norm_ = loader.norm(module + ".k_norm", config.head_dim, config);
  }
  const std::string indexer = indexer_prefix(loader.tensors(), module);
  if (has_indexer_) {
    index_q_norm_ = loader.norm(indexer + "q_norm", config.head_dim, config);
    index_k_norm_ = loader.norm(indexer + "k_norm", config.head_dim, config);
  } else if (config.may_drop_indexers) {
    for (const char* part : {"q_proj", "k_proj", "q_norm", "k_norm"}) loader.skip(indexer + part);
  }
}

void SelfAttention::attend(const MicroBatch& batch, const AttentionShape& shape,
                           const std::byte* plan, const CachePlanes& memory) const {
  const Activations& x = batch.activations;
  if (x.normed.rows == 0) return;
  const Step& step = batch.part.steps[memory.group];
  LayerCache cache = cache_;
  cache.keys = memory.planes[0];
  cache.values = memory.planes[1];
  cache.index_keys = has_indexer_ ? memory.planes[2] : nullptr;
  cache.page_count = memory.page_count;
  const Matrix qkv = narrowed(x.qkv, qkv_proj_->rows);
  auto* const selection =
      shape.is_sparse() ? static_cast<std::int32_t*>(x.selection.data) : nullptr;
  batch.ops.linear(batch.context, {batch.input, qkv_proj_, qkv});
  batch.ops.rope_cache(batch.context, {
                                          .qkv = qkv,
                                          .shape = shape,
                                          .query_norm = q_norm_,
                                          .key_norm = k_norm_,
                                          .rotations = batch.rotations,
                                          .step = step,
                                          .cache = cache,
                                          .rotary_dim = rotary_dim_,
                                          .index_query_norm = index_q_norm_,
                                          .index_key_norm = index_k_norm_,
                                      });
  if (has_indexer_) {
    batch.ops.select_blocks(batch.context, {qkv, shape, step, plan, cache, selection});
  }
  batch.ops.attention(batch.context, {
                                         .qkv = qkv,
                                         .shape = shape,
                                         .step = step,
                                         .plan = plan,
                                         .cache = cache,
                                         .output = x.attended,
                                         .selection = selection,
                                     });
}

void SelfAttention::project(MicroBatch& batch) const {
  const Activations& x = batch.activations;
  batch.ops.linear(batch.context, {.input = x.attended, .weight = o_proj_, .output = x.partial});
  batch.output = x.partial;
}

DecoderLayer::DecoderLayer(Loader& loader, const std::string& module, const ModelSpec& config,
                           const LayerConfig& layer, const Shard& shard)
    : input_layernorm(loader.norm(module + ".input_layernorm", config.hidden_size, config)),
      self_attn(loader, module + ".self_attn", config, layer, shard),
      post_attention_layernorm(
          loader.norm(module + ".post_attention_layernorm", config.hidden_size, config)),
      mlp(load_feed_forward(loader, module, config, layer, shard)) {}

std::vector<WeightRequest> DecoderLayer::weights(const TensorSource& tensors,
                                                 const std::string& module, const ModelSpec& config,
                                                 const LayerConfig& layer, const Shard& shard) {
  std::vector<WeightRequest> requests =
      layer.has_experts ? MoeLayer::weights(tensors, module, config, shard)
                        : GatedMlp::weights(mlp_place(tensors, module, config, shard), config);
  requests.push_back(qkv_request(tensors, module + ".self_attn", config, layer, shard));
  requests.push_back(output_request(module + ".self_attn", config, shard));
  return requests;
}

}  // namespace sailfin
