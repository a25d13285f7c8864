#include "models/layers.h"

namespace sailfin {

namespace {

WeightRequest qkv_request(const std::string& module, const ModelConfig& config) {
  return {.name = module + ".qkv_proj",
          .modules = {{module + ".q_proj", config.query_width()},
                      {module + ".k_proj", config.kv_width()},
                      {module + ".v_proj", config.kv_width()}},
          .columns = config.hidden_size,
          .has_bias = config.has_qkv_bias};
}

WeightRequest output_request(const std::string& module, const ModelConfig& config) {
  return {.name = module + ".o_proj",
          .modules = {{module + ".o_proj", config.hidden_size}},
          .columns = config.query_width(),
          .has_bias = config.has_output_bias};
}

WeightRequest gate_up_request(const std::string& module, const ModelConfig& config) {
  return {.name = module + ".gate_up_proj",
          .modules = {{module + ".gate_proj", config.intermediate_size},
                      {module + ".up_proj", config.intermediate_size}},
          .columns = config.hidden_size,
          .has_bias = config.has_mlp_bias,
          .activation = Activation::kSwiGlu};
}

WeightRequest down_request(const std::string& module, const ModelConfig& config) {
  return {.name = module + ".down_proj",
          .modules = {{module + ".down_proj", config.hidden_size}},
          .columns = config.intermediate_size,
          .has_bias = config.has_mlp_bias};
}

FeedForward load_feed_forward(Loader& loader, const std::string& module, const ModelConfig& config,
                              const LayerConfig& layer) {
  if (!layer.has_experts) return GatedMlp(loader, module + ".mlp", config);
  return MoeLayer(loader, module, config, ExpertMap::all_local(config.moe.routing.experts));
}

}  // namespace

SelfAttention::SelfAttention(Loader& loader, const std::string& module, const ModelConfig& config)
    : qkv_proj_(loader.weight(qkv_request(module, config))),
      o_proj_(loader.weight(output_request(module, config))),
      cache_scales_(loader.cache_scales(module)) {
  if (!config.has_qk_norm) return;
  q_norm_ = loader.norm(module + ".q_norm", config.head_dim, config.norm_epsilon);
  k_norm_ = loader.norm(module + ".k_norm", config.head_dim, config.norm_epsilon);
}

void SelfAttention::attend(const Pass& pass, const AttentionShape& shape, const std::byte* plan,
                           const LayerCache& cache) const {
  const Activations& x = pass.activations;
  pass.ops.linear(pass.context,
                  {.input = x.normed, .weight = qkv_proj_, .output = x.qkv, .is_prepared = true});
  pass.ops.rope_cache(pass.context, {
                                        .qkv = x.qkv,
                                        .shape = shape,
                                        .query_norm = q_norm_,
                                        .key_norm = k_norm_,
                                        .rotations = pass.rotations,
                                        .step = pass.step,
                                        .cache = cache,
                                    });
  pass.ops.attention(pass.context, {
                                       .qkv = x.qkv,
                                       .shape = shape,
                                       .step = pass.step,
                                       .plan = plan,
                                       .cache = cache,
                                       .output = x.attended,
                                   });
}

void SelfAttention::project(const Pass& pass) const {
  const Activations& x = pass.activations;
  pass.ops.linear(pass.context, {.input = x.attended, .weight = o_proj_, .output = x.partial});
}

GatedMlp::GatedMlp(Loader& loader, const std::string& module, const ModelConfig& config)
    : gate_up_proj_(loader.weight(gate_up_request(module, config))),
      down_proj_(loader.weight(down_request(module, config))) {}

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
                           const LayerConfig& layer)
    : input_layernorm(
          loader.norm(module + ".input_layernorm", config.hidden_size, config.norm_epsilon)),
      self_attn(loader, module + ".self_attn", config),
      post_attention_layernorm(loader.norm(module + ".post_attention_layernorm", config.hidden_size,
                                           config.norm_epsilon)),
      mlp(load_feed_forward(loader, module, config, layer)) {}

std::vector<WeightRequest> DecoderLayer::weights(const TensorSource& tensors,
                                                 const std::string& module,
                                                 const ModelConfig& config,
                                                 const LayerConfig& layer) {
  std::vector<WeightRequest> requests =
      layer.has_experts ? MoeLayer::weights(tensors, module, config,
                                            ExpertMap::all_local(config.moe.routing.experts))
                        : std::vector{gate_up_request(module + ".mlp", config),
                                      down_request(module + ".mlp", config)};
  requests.push_back(qkv_request(module + ".self_attn", config));
  requests.push_back(output_request(module + ".self_attn", config));
  return requests;
}

}  // namespace sailfin
