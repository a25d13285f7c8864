// Qwen3.5, 3.6 and 3.8, and Qwen3-Next before them: in most layers, Gated DeltaNet takes the place
// of attention.

#include <fmt/core.h>

#include <algorithm>

#include "models/drafters/mtp.h"
#include "models/families/families.h"
#include "models/families/llama_like.h"
#include "models/families/settings.h"
#include "models/layers/delta_net.h"
#include "models/layers/moe.h"

namespace sailfin {
namespace {

constexpr FamilyDefaults defaults_with(std::int32_t kv_heads) {
  return {.max_position_embeddings = 32'768,
          .kv_heads = kv_heads,
          .head_dim = 256,
          .norm_offset = 1,
          .rope = {.rotary_share = 0.25, .may_have_axes = true}};
}

DeltaNetSpec read_delta_net(const Config& config, const NormSpec& norm) {
  // As kMostWidth.
  constexpr std::int32_t kMostTaps = 1 << 4;
  const DeltaNetShape shape = {
      .key_heads = config.count("linear_num_key_heads", kMostHeads).value_or(16),
      .value_heads = config.count("linear_num_value_heads", kMostHeads).value_or(32),
      .key_dim = config.count("linear_key_head_dim", kMostHeadWidth).value_or(128),
      .value_dim = config.count("linear_value_head_dim", kMostHeadWidth).value_or(128),
      .taps = config.count("linear_conv_kernel_dim", kMostTaps).value_or(4)};
  if (shape.value_heads % shape.key_heads != 0) {
    config.refuse("linear_num_key_heads",
                  fmt::format("it must divide linear_num_value_heads, {}", shape.value_heads));
  }
  config.one_of("mamba_ssm_dtype", {"float32"});
  return {.shape = shape,
          .norm = norm,
          .has_sigmoid_gate =
              config.one_of("output_gate_type", {"swish", "silu", "sigmoid"}) == "sigmoid"};
}

/// For each layer, whether it has attention.
std::vector<bool> read_full_layers(const Config& config, const ModelSpec& model) {
  const auto key = config.spelling("layer_types", "full_attention_interval");
  std::vector<bool> is_full;
  if (key == "layer_types" && config.has(key)) {
    is_full = read_layer_kinds(config, key, {"linear_attention"}, kFullAttention, model);
  } else {
    const std::size_t interval = config.count("full_attention_interval").value_or(4);
    while (is_full.size() < model.layers.size()) {
      is_full.push_back((is_full.size() + 1) % interval == 0);
    }
  }
  if (std::ranges::count(is_full, true) == 0) {
    config.refuse("num_hidden_layers", "none of these layers has full attention, and one must");
  }
  return is_full;
}

MoeSpec read_experts(const Config& config, const Routing& defaults, const NormSpec& norm) {
  return {.routing = read_routing(config, defaults),
          .intermediate_size = read_expert_width(config, "moe_intermediate_size"),
          .names = {.shared = "shared_expert"},
          .norm = norm,
          .shared_size = read_mlp_width(config, "shared_expert_intermediate_size", 512),
          .has_shared_gate = true};
}

enum class Generation : std::uint8_t { kNext, kQwen35 };

bool has_mtp(const Config& config, Generation generation) {
  // Qwen3-Next was released with a head, but without its key.
  if (generation == Generation::kNext) return config.integer("num_nextn_predict_layers") != 0;
  return config.integer("mtp_num_hidden_layers") > 0 &&
         !config.flag("mtp_use_dedicated_embeddings").value_or(false);
}

/// `feed_forwards` has the MLP or the experts of each layer.
ModelSpec compose(const Config& config, const LlamaLike& parts,
                  const std::vector<SublayerSpec>& feed_forwards,
                  Generation generation = Generation::kQwen35) {
  // transformers has the gate whatever this says.
  if (config.flag("attn_output_gate") == false) {
    config.refuse("attn_output_gate", "only true is supported");
  }
  ModelSpec model = parts.model;
  AttentionSpec attention = parts.attention;
  attention.has_qkv_bias = attention.has_output_bias =
      config.flag("attention_bias").value_or(false);
  attention.has_qk_norm = attention.has_output_gate = true;
  DeltaNetSpec delta_net = read_delta_net(config, model.norm);
  delta_net.is_packed_by_head = generation == Generation::kNext;
  const std::vector<bool> is_full = read_full_layers(config, model);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    model.layers[layer] = {is_full[layer] ? SublayerSpec(attention) : delta_net,
                           feed_forwards[layer]};
  }
  model.unused_modules = {"model.visual", "visual", "vision_tower", "mtp"};
  if (has_mtp(config, generation)) {
    model.mtp = describe_mtp(model, {attention, feed_forwards.front()},
                             {.embedding_norm = "mtp.pre_fc_norm_embedding",
                              .hidden_norm = "mtp.pre_fc_norm_hidden",
                              .projection = "mtp.fc",
                              .layer = "mtp.layers.0",
                              .final_norm = "mtp.norm"});
  }
  return model;
}

}  // namespace

ModelSpec describe_qwen3_5(const Config& config) {
  const LlamaLike parts = read_llama_like(config, defaults_with(/*kv_heads=*/4));
  return compose(config, parts, std::vector<SublayerSpec>(parts.model.layers.size(), parts.mlp));
}

ModelSpec describe_qwen3_5_moe(const Config& config) {
  FamilyDefaults defaults = defaults_with(/*kv_heads=*/2);
  defaults.has_mlp = false;
  const LlamaLike parts = read_llama_like(config, defaults);
  // transformers renormalizes whatever this says, and vLLM obeys it.
  if (config.flag("norm_topk_prob") == false) {
    config.refuse("norm_topk_prob", "only true is supported");
  }
  const MoeSpec moe =
      read_experts(config, {.experts = {256}, .top_k = 8, .renormalizes = true}, parts.model.norm);
  return compose(config, parts, std::vector<SublayerSpec>(parts.model.layers.size(), moe));
}

ModelSpec describe_qwen3_next(const Config& config) {
  const LlamaLike parts = read_llama_like(config, defaults_with(/*kv_heads=*/2));
  MoeSpec moe = read_experts(config, {.experts = {512}, .top_k = 10}, parts.model.norm);
  moe.routing.renormalizes = config.flag("norm_topk_prob").value_or(true);
  return compose(config, parts, read_qwen_feed_forwards(config, parts.model, parts.mlp, moe),
                 Generation::kNext);
}

}  // namespace sailfin
