// DeepSeek-V3, V3.1 and R1, and the text models of Kimi K2: latent attention, and experts that are
// chosen by groups.

#include <fmt/core.h>

#include <cmath>

#include "models/drafters/mtp.h"
#include "models/families/families.h"
#include "models/families/settings.h"
#include "models/layers/latent_attention.h"
#include "models/layers/moe.h"

namespace sailfin {
namespace {

/// The released configs spell out these choices, and transformers has no other.
void refuse_variants(const Config& config) {
  config.expect_text("scoring_func", "sigmoid");
  config.expect_text("topk_method", "noaux_tc");
  if (config.integer("moe_layer_freq").value_or(1) != 1) {
    config.refuse("moe_layer_freq", "only 1 is supported");
  }
  if (config.is_set("index_topk")) {
    config.refuse("index_topk", "DeepSeek-V3.2 and GLM-5, which choose keys, are not supported");
  }
}

/// What YaRN gives all of a score, beside its gain on the part that turns.
double score_gain(const Config& config) {
  const std::optional<Config> rope = rope_section(config);
  const double weight = rope ? rope->number("mscale_all_dim").value_or(0) : 0;
  if (weight == 0) return 1;
  return std::pow(yarn_gain(rope->required_positive_number("factor"), weight), 2);
}

LatentAttentionSpec read_latent_attention(const Config& config, const AttentionSpec& plain) {
  const auto width = [&](std::string_view key, std::int32_t fallback) {
    return config.count(key, kMostHeadWidth).value_or(fallback);
  };
  const LatentShape shape = {.rope_dim = width("qk_rope_head_dim", 64),
                             .key_dim = width("qk_nope_head_dim", 128),
                             .value_dim = width("v_head_dim", 128)};
  if (plain.head_dim != shape.rope_dim) {
    config.refuse("head_dim", fmt::format("it must be qk_rope_head_dim, {}", shape.rope_dim));
  }
  return {.heads = plain.query_heads,
          .query_rank = config.count("q_lora_rank", kMostWidth)
                            .value_or(config.mentions("q_lora_rank") ? 0 : 1536),
          .latent_dim = width("kv_lora_rank", 512),
          .shape = shape,
          .rope = plain.rope,
          .is_interleaved =
              config.flag("rope_interleave").value_or(!config.mentions("rope_interleave")),
          .score_scale =
              static_cast<float>(score_gain(config) / std::sqrt(shape.key_dim + shape.rope_dim)),
          .norm = plain.norm,
          // As in transformers and in the models' own code, whatever rms_norm_eps is.
          .latent_norm = {.epsilon = 1e-6F},
          .has_biases = config.flag("attention_bias").value_or(false)};
}

Routing read_grouped_routing(const Config& config) {
  // A warp ranks them.
  constexpr std::int32_t kMostGroups = 32;
  Routing routing = read_routing(
      config,
      {.experts = {config.count("n_routed_experts", kMostExperts).value_or(256)},
       .top_k = 8,
       .scoring = Scoring::kSigmoid,
       .renormalizes = config.flag("norm_topk_prob").value_or(!config.mentions("norm_topk_prob")),
       .scale = static_cast<float>(config.positive_number("routed_scaling_factor").value_or(2.5))});
  const std::int32_t experts = routing.experts.value;
  const std::int32_t groups = config.count("n_group", kMostGroups).value_or(8);
  const std::int32_t top_groups = config.count("topk_group").value_or(4);
  if (top_groups > groups) config.refuse("topk_group", fmt::format("n_group is only {}", groups));
  if (top_groups == groups) return routing;
  if (experts % groups != 0 || experts / groups < 2) {
    config.refuse(
        "n_group",
        fmt::format("{} experts do not make that many equal groups of two or more", experts));
  }
  if (top_groups * (experts / groups) < routing.top_k) {
    config.refuse("topk_group",
                  fmt::format("those groups have fewer than the {} experts that a token takes",
                              routing.top_k));
  }
  routing.groups = groups;
  routing.top_groups = top_groups;
  return routing;
}

MoeSpec read_experts(const Config& config, const NormSpec& norm) {
  constexpr std::int32_t kMostShared = 8;
  const std::int32_t width = read_expert_width(config, "moe_intermediate_size");
  return {.routing = read_grouped_routing(config),
          .intermediate_size = width,
          .names = {.bias = "gate.e_score_correction_bias"},
          .norm = norm,
          .has_selection_bias = true,
          .shared_size = width * read_up_to(config, "n_shared_experts", kMostShared, 1)};
}

/// Its modules are stored as the layers after the last.
void add_mtp(const Config& config, const LayerSpec& layer, ModelSpec& model) {
  const std::int32_t count = read_up_to(
      config, config.spelling("num_nextn_predict_layers", "num_mtp_layers"), kMostLayers, 1);
  for (std::int32_t index = 0; index < count; ++index) {
    model.unused_modules.push_back(model.layer_module(model.layers.size() + index));
  }
  if (count == 0) return;
  const std::string module = model.layer_module(model.layers.size());
  model.mtp = describe_mtp(model, layer,
                           {.embedding_norm = module + ".enorm",
                            .hidden_norm = module + ".hnorm",
                            .projection = module + ".eh_proj",
                            .layer = module,
                            .final_norm = module + ".shared_head.norm"});
}

ModelSpec describe(const Config& config, bool has_tied_embeddings) {
  refuse_variants(config);
  auto [model, plain, mlp] = read_llama_like(
      config, {.max_position_embeddings = 4096,
               .head_dim = config.count("qk_rope_head_dim", kMostHeadWidth).value_or(64),
               .has_tied_embeddings = has_tied_embeddings});
  const LatentAttentionSpec attention = read_latent_attention(config, plain);
  const LayerSpec dense = {attention, mlp};
  const LayerSpec routed = {attention, read_experts(config, model.norm)};
  const std::size_t dense_layers = read_up_to(config, "first_k_dense_replace", kMostLayers, 3);
  const auto layer_at = [&](std::size_t index) { return index < dense_layers ? dense : routed; };
  for (std::size_t index = 0; index < model.layers.size(); ++index) {
    model.layers[index] = layer_at(index);
  }
  add_mtp(config, layer_at(model.layers.size()), model);
  return model;
}

}  // namespace

ModelSpec describe_deepseek_v3(const Config& config) {
  return describe(config, /*has_tied_embeddings=*/false);
}

ModelSpec describe_kimi_k25(const Config& config) {
  ModelSpec model = describe(config, /*has_tied_embeddings=*/true);
  for (const char* module : {"vision_tower", "mm_projector"}) {
    model.unused_modules.insert(model.unused_modules.end(), {module, model.body + module});
  }
  return model;
}

}  // namespace sailfin
