#include "models/families/gemma4.h"

#include <fmt/core.h>

#include <array>

#include "core/parse_number.h"
#include "models/families/families.h"
#include "models/families/gemma.h"
#include "models/families/gemma4_layers.h"

namespace sailfin {
namespace {

/// What differs among the classes of transformers that have these layers.
struct Variant {
  std::int32_t max_position_embeddings = 131'072;
  std::int32_t window = 512;
  std::int32_t layer_input_width = 256;
  /// For an assistant.
  const ModelSpec* target = nullptr;
};

RopeConfig read_rope(const Config& config, bool slides, std::int32_t length) {
  for (const char* key : {"rope_scaling", "rope_theta"}) {
    if (config.is_set(key)) config.refuse(key, "Gemma 4 has its RoPE in rope_parameters alone");
  }
  const std::optional<Config> section =
      rope_section_of(config, slides ? kSlidingAttention : kFullAttention);
  if (section || slides) return read_layer_rope(config, section, length, slides ? 1e4 : 1e6);
  return {.base = 1e6, .scaling = ProportionalRope{.share = 0.25}, .max_length = length};
}

void read_heads(const Config& config, std::string_view width_key, std::string_view count_key,
                AttentionSpec& attention) {
  attention.head_dim = config.count(width_key, kMostHeadWidth).value_or(attention.head_dim);
  if (attention.head_dim % 2 != 0) config.refuse(width_key, "RoPE needs an even width");
  if (count_key.empty()) return;
  attention.kv_heads = config.count(count_key, kMostHeads).value_or(attention.kv_heads);
  if (attention.query_heads % attention.kv_heads != 0) {
    config.refuse(count_key,
                  fmt::format("it must divide num_attention_heads, {}", attention.query_heads));
  }
}

/// Newer files list the heads of each full layer, in place of the two global settings.
void read_layer_heads(const Config& config, bool may_drop_layers, std::span<AttentionSpec> layers) {
  constexpr std::string_view kKey = "per_layer_config";
  for (const auto& [name, own] : config.sections_in(kKey)) {
    const std::optional<int> layer = parse_non_negative<int>(name);
    if (layer >= std::ssize(layers) && may_drop_layers) continue;
    if (!layer || *layer >= std::ssize(layers))
      config.refuse(kKey, fmt::format("the model has no layer {}", name));
    if (!own) continue;
    own->refuse_other_keys({"head_dim num_key_value_heads"});
    read_heads(*own, "head_dim", "num_key_value_heads", layers[*layer]);
  }
}

std::vector<AttentionSpec> read_attention(const Config& config, const LlamaLike& parts,
                                          std::int32_t default_window) {
  const ModelSpec& model = parts.model;
  if (config.is_set("use_bidirectional_attention"))
    config.expect_text("use_bidirectional_attention", "vision");
  AttentionSpec sliding = parts.attention;
  sliding.score_scale = 1;
  sliding.has_value_norm = true;
  AttentionSpec full = sliding;
  sliding.sees_whole_images = true;
  sliding.rope = read_rope(config, /*slides=*/true, model.max_length);
  full.rope = read_rope(config, /*slides=*/false, model.max_length);
  full.projects_values_as_keys = config.flag("attention_k_eq_v").value_or(false);
  if (!config.mentions("per_layer_config")) {
    full.head_dim = 512;
    read_heads(config, "global_head_dim",
               full.projects_values_as_keys ? "num_global_key_value_heads" : "", full);
  }
  std::vector<AttentionSpec> layers;
  for (const std::int32_t window :
       read_periodic_windows(config, read_window(config, default_window), /*period=*/6, model)) {
    layers.push_back(window > 0 ? sliding : full);
    layers.back().window = window;
  }
  // As in transformers, whatever the list says.
  layers.back() = full;
  read_layer_heads(config, model.may_drop_layers, layers);
  return layers;
}

/// Those that keep a cache, by its index.
std::vector<AttentionSpec> caching_layers(const ModelSpec& model) {
  std::vector<AttentionSpec> layers;
  for (const LayerSpec& layer : model.layers) {
    for (const SublayerSpec& sublayer : layer) {
      const auto* attention = sublayer.as<Sandwiched<AttentionSpec>>();
      if (attention != nullptr && !attention->shared_cache) layers.push_back(*attention);
    }
  }
  return layers;
}

/// Points the layer to the last cache of its kind.
void share_cache(const Config& config, const std::vector<AttentionSpec>& keepers,
                 AttentionSpec& attention) {
  for (std::size_t index = keepers.size(); index-- > 0;) {
    const AttentionSpec& keeper = keepers[index];
    if ((keeper.window > 0) != (attention.window > 0)) continue;
    if (keeper.kv_heads != attention.kv_heads || keeper.head_dim != attention.head_dim) break;
    attention.shared_cache = index;
    attention.window = keeper.window;
    return;
  }
  config.refuse(
      "num_kv_shared_layers",
      fmt::format("a {} layer with {} KV heads of {} finds no such cache of Gemma 4 to read",
                  attention.window > 0 ? "sliding" : "full", attention.kv_heads,
                  attention.head_dim));
}

SublayerSpec read_feed_forward(const Config& config, const MlpSpec& mlp,
                               const SandwichSpec& after) {
  if (!config.flag("enable_moe_block").value_or(false)) return Sandwiched<MlpSpec>{mlp, after};
  for (const char* key : {"num_experts", "top_k_experts"}) config.required_count(key, INT32_MAX);
  const MoeSpec moe = {
      .routing = read_routing(config, {.renormalizes = true}, "top_k_experts"),
      .intermediate_size = read_expert_width(
          config, config.spelling("moe_intermediate_size", "expert_intermediate_size")),
      .names = {.block = "",
                .router = "router.proj",
                .norm = "pre_feedforward_layernorm_2",
                .expert_scales = "router.per_expert_scale"},
      .gating = mlp.gating,
      .norm = mlp.norm};
  return Sandwiched<ParallelMoeSpec>{{moe, mlp}, after};
}

ModelSpec describe(const Config& config, const Variant& variant) {
  static constexpr auto kOwnSettings =
      std::to_array<std::string_view>({"final_logit_softcapping", "per_layer_config"});
  constexpr std::int32_t kVocabulary = 262'144;
  const LlamaLike parts =
      read_gemma_parts(config, {.max_position_embeddings = variant.max_position_embeddings,
                                .vocab_size = kVocabulary,
                                .own_settings = kOwnSettings});
  ModelSpec model = parts.model;
  const auto layers = static_cast<std::int32_t>(model.layers.size());
  const std::int32_t first_shared =
      variant.target != nullptr
          ? 0
          : layers - read_up_to(config, "num_kv_shared_layers", layers - 1, 0);
  const std::int32_t input_width =
      read_up_to(config, "hidden_size_per_layer_input", kMostHeadWidth, variant.layer_input_width);
  std::vector<AttentionSpec> attention = read_attention(config, parts, variant.window);
  const std::vector<AttentionSpec> keepers =
      variant.target != nullptr ? caching_layers(*variant.target)
                                : std::vector(attention.begin(), attention.begin() + first_shared);

  for (std::int32_t index = 0; index < layers; ++index) {
    MlpSpec mlp = parts.mlp;
    if (index >= first_shared) {
      share_cache(config, keepers, attention[index]);
      if (config.flag("use_double_wide_mlp") == true) mlp.intermediate_size *= 2;
      for (const char* unused : {"k_proj", "v_proj", "k_norm", "v_norm"}) {
        model.unused_modules.push_back(
            fmt::format("{}.self_attn.{}", model.layer_module(index), unused));
      }
    }
    // An assistant's row is at the last cached position, and stands for the token after it.
    if (variant.target != nullptr) attention[index].rope.lead = 1;
    LayerSpec& layer = model.layers[index];
    layer = {Sandwiched<AttentionSpec>{attention[index], {kAfterAttention, model.norm}},
             read_feed_forward(config, mlp, {kAfterFeedForward, model.norm, input_width == 0})};
    if (input_width == 0) continue;
    layer.emplace_back(Sandwiched<LayerInputGateSpec>{
        {input_width, index}, {"post_per_layer_input_norm", model.norm, /*has_scalar=*/true}});
  }
  if (input_width > 0) {
    const std::int32_t tokens =
        config.count("vocab_size_per_layer_input", model.vocab_size).value_or(kVocabulary);
    model.layers.front().insert(model.layers.front().begin(), LayerInputsSpec{input_width, tokens});
  }
  return model;
}

}  // namespace

ModelSpec describe_gemma4(const Config& config) { return describe(config, {}); }

ModelSpec describe_gemma4_unified(const Config& config) {
  return describe(config,
                  {.max_position_embeddings = 262'144, .window = 1024, .layer_input_width = 0});
}

ModelSpec describe_gemma4_reading(const Config& config, const ModelSpec& target) {
  return describe(config, {.layer_input_width = 0, .target = &target});
}

}  // namespace sailfin
