#include "models/layers.h"

#include "checkpoint/sharding.h"

namespace sailfin {

namespace {

Range rows_of(const Range& heads, const ModelConfig& config) {
  return {heads.first * config.head_dim, heads.count * config.head_dim};
}

WeightRequest qkv_request(const std::string& module, const ModelConfig& config,
                          const Shard& shard) {
  const Range kv_rows = rows_of(shard.kv_heads, config);
  return {
      .name = module + ".qkv_proj",
      .modules = {{module + ".q_proj", config.query_width(), rows_of(shard.query_heads, config)},
                  {module + ".k_proj", config.kv_width(), kv_rows},
                  {module + ".v_proj", config.kv_width(), kv_rows}},
      .columns = config.hidden_size,
      .has_bias = config.has_qkv_bias};
}

WeightRequest output_request(const std::string& module, const ModelConfig& config,
                             const Shard& shard) {
  return {.name = module + ".o_proj",
          .modules = {{module + ".o_proj", config.hidden_size}},
          .columns = config.query_width(),
          .column_share = rows_of(shard.query_heads, config),
          .has_bias = config.has_output_bias};
}

/// Gate and up, and then down.
std::vector<WeightRequest> mlp_requests(const std::string& module, const ModelConfig& config,
                                        const Shard& shard) {
  WeightRequest gate_up = {.name = module + ".gate_up_proj",
                           .modules = {{module + ".gate_proj", config.intermediate_size},
                                       {module + ".up_proj", config.intermediate_size}},
                           .columns = config.hidden_size,
                           .has_bias = config.has_mlp_bias,
                           .activation = Activation::kSwiGlu};
  WeightRequest down = {.name = module + ".down_proj",
                        .modules = {{module + ".down_proj", config.hidden_size}},
                        .columns = config.intermediate_size,
                        .has_bias = config.has_mlp_bias};
  if (shard.mlp.count < config.intermediate_size) divide_gated_pair(gate_up, down, shard.mlp);
  return {gate_up, down};
}

FeedForward load_feed_forward(Loader& loader, const std::string& module, const ModelConfig& config,
                              const LayerConfig& layer, const Shard& shard) {
  if (!layer.has_experts) return GatedMlp(loader, module + ".mlp", config, shard);
  return MoeLayer(loader, module, config, shard);
}

}  // namespace

SelfAttention::SelfAttention(Loader& loader, const std::string& module, const ModelConfig& config,
                             const Shard& shard)
    : qkv_proj_(loader.weight(qkv_request(module, config, shard))),
      o_proj_(loader.weight(output_request(module, config, shard))),
      cache_scales_(loader.cache_scales(module)) {
  if (!config.has_qk_norm) return;
  q_norm_ = loader.norm(module + ".q_norm", config.head_dim, config.norm_epsilon);
  k_norm_ = loader.norm(module + ".k_norm", config.head_dim, config.norm_epsilon);
}

void SelfAttention::attend(const Pass& pass, const AttentionShape& shape, const std::byte* plan,
                           const LayerCache& cache) const {
  const Activations& x = pass.activations;
  if (x.normed.rows == 0) return;
  pass.ops.linear(pass.context,
                  {.input = x.normed, .weight = qkv_proj_, .output = x.qkv, .is_prepared = true});
  pass.ops.rope_cache(pass.context, {
                                        .qkv = x.qkv,
                                        .shape = shape,
                                        .query_norm = q_norm_,
                                        .key_norm = k_norm_,
                                        .rotations = pass.rotations,
                                        .step = pass.part.step,
                                        .cache = cache,
                                    });
  pass.ops.attention(pass.context, {
                                       .qkv = x.qkv,
                                       .shape = shape,
                                       .step = pass.part.step,
                                       .plan = plan,
                                       .cache = cache,
                                       .output = x.attended,
                                   });
}

void SelfAttention::project(const Pass& pass) const {
  const Activations& x = pass.activations;
  pass.ops.linear(pass.context, {.input = x.attended, .weight = o_proj_, .output = x.partial});
}

GatedMlp::GatedMlp(Loader& loader, const std::string& module, const ModelConfig& config,
                   const Shard& shard) {
  const std::vector<WeightRequest> requests = mlp_requests(module, config, shard);
  gate_up_proj_ = loader.weight(requests.front());
  down_proj_ = loader.weight(requests.back());
}

void GatedMlp::add_stages(std::vector<Stage>& stages) const {
  stages.emplace_back([this](const Pass& pass) { run(pass); });
}

void GatedMlp::run(const Pass& pass) const {
  const Activations& x = pass.activations;
  pass.ops.linear(pass.context, {.input = x.normed,
                                 .weight = gate_up_proj_,
                                 .output = x.gated,
                                 .is_prepared = true,
                                 .reader = down_proj_});
  pass.ops.linear(
      pass.context,
      {.input = x.gated, .weight = down_proj_, .output = x.partial, .writer = gate_up_proj_});
}

DecoderLayer::DecoderLayer(Loader& loader, const std::string& module, const ModelConfig& config,
                           const LayerConfig& layer, const Shard& shard)
    : input_layernorm(
          loader.norm(module + ".input_layernorm", config.hidden_size, config.norm_epsilon)),
      self_attn(loader, module + ".self_attn", config, shard),
      post_attention_layernorm(loader.norm(module + ".post_attention_layernorm", config.hidden_size,
                                           config.norm_epsilon)),
      mlp(load_feed_forward(loader, module, config, layer, shard)) {}

std::vector<WeightRequest> DecoderLayer::weights(const TensorSource& tensors,
                                                 const std::string& module,
                                                 const ModelConfig& config,
                                                 const LayerConfig& layer, const Shard& shard) {
  std::vector<WeightRequest> requests = layer.has_experts
                                            ? MoeLayer::weights(tensors, module, config, shard)
                                            : mlp_requests(module + ".mlp", config, shard);
  requests.push_back(qkv_request(module + ".self_attn", config, shard));
  requests.push_back(output_request(module + ".self_attn", config, shard));
  return requests;
}

}  // namespace sailfin
