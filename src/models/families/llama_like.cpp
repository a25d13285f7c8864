#include "models/families/llama_like.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "models/families/settings.h"

namespace sailfin {
namespace {

/// Settings that change the result wherever they are understood.
constexpr std::array kUnsupportedSettings = {
    "alibi",
    "attention_chunk_size",
    "attn_logit_softcapping",
    "clip_qkv",
    "dual_chunk_attention_config",
    "final_logit_softcapping",
    "llama_4_scaling",
    "no_rope_layers",
    "per_layer_config",
    "rope_interleaved",
};

void refuse_unsupported_settings(const Config& config, const FamilyDefaults& defaults) {
  for (const char* key : kUnsupportedSettings) {
    if (config.is_set(key) && std::ranges::count(defaults.own_settings, key) == 0) {
      config.refuse(key, fmt::format("it is not supported; to serve the model without it, pass "
                                     "--hf-overrides '{{\"{}\": null}}'",
                                     key));
    }
  }
  if (const auto name = config.text("hidden_act");
      name && name != "silu" && name != defaults.activation) {
    config.refuse("hidden_act",
                  fmt::format(R"(only "silu" is supported, or "{}")", defaults.activation));
  }
  // transformers would load that file, whatever others there are.
  config.one_of("transformers_weights", {"model.safetensors", "model.safetensors.index.json"});
  if (!defaults.may_see_ahead && config.flag("is_causal") == false) {
    config.refuse("is_causal", "only causal attention is supported");
  }
  if (config.number("logit_scale").value_or(1) != 1) {
    config.refuse("logit_scale", "only 1 is supported");
  }
}

std::int32_t read_kv_heads(const Config& config, const FamilyDefaults& defaults,
                           std::int32_t query_heads) {
  constexpr std::string_view kKey = "num_key_value_heads";
  const auto given = config.mentions(kKey) ? config.count(kKey, kMostHeads) : defaults.kv_heads;
  const std::int32_t kv_heads = given.value_or(query_heads);
  if (query_heads % kv_heads != 0) {
    config.refuse(kKey, fmt::format("it must divide num_attention_heads, {}", query_heads));
  }
  return kv_heads;
}

std::int32_t read_head_dim(const Config& config, const FamilyDefaults& defaults,
                           std::int32_t even_share) {
  const std::int32_t head_dim =
      config.count("head_dim", kMostHeadWidth).value_or(defaults.head_dim.value_or(even_share));
  if (head_dim == 0 || head_dim % 2 != 0) {
    config.refuse("head_dim",
                  fmt::format("RoPE needs heads of a positive, even width, not {}", head_dim));
  }
  return head_dim;
}

}  // namespace

ModelSpec LlamaLike::stack(const std::vector<std::int32_t>& windows) const {
  ModelSpec stacked = model;
  AttentionSpec own = attention;
  for (std::size_t layer = 0; layer < stacked.layers.size(); ++layer) {
    own.window = windows.at(layer);
    stacked.layers[layer] = {own, mlp};
  }
  return stacked;
}

LlamaLike read_llama_like(const Config& config, const FamilyDefaults& defaults) {
  refuse_unsupported_settings(config, defaults);
  LlamaLike parts;
  auto& [model, attention, mlp] = parts;
  model.saved_type = read_saved_type(config);
  const auto count_or = [&](std::string_view key, std::int32_t most,
                            std::optional<std::int32_t> fallback) {
    return fallback && !config.has(key) ? *fallback : config.required_count(key, most);
  };
  model.vocab_size = count_or("vocab_size", kMostTokens, defaults.vocab_size);
  model.hidden_size = config.required_count("hidden_size", kMostWidth);
  if (defaults.has_mlp)
    mlp.intermediate_size = config.required_count("intermediate_size", kMostWidth);
  attention.query_heads = count_or("num_attention_heads", kMostHeads, defaults.query_heads);
  attention.kv_heads = read_kv_heads(config, defaults, attention.query_heads);
  attention.head_dim = read_head_dim(config, defaults, model.hidden_size / attention.query_heads);
  model.layers.resize(config.required_count("num_hidden_layers", kMostLayers));
  model.may_drop_layers = config.is_overridden("num_hidden_layers");
  model.norm.epsilon = config.positive_number("rms_norm_eps").value_or(defaults.norm_epsilon);
  model.norm.offset = defaults.norm_offset;
  attention.norm = mlp.norm = model.norm;
  model.max_length =
      config.count("max_position_embeddings").value_or(defaults.max_position_embeddings);
  if (!defaults.has_layer_ropes) {
    attention.rope = read_rope_config(config, model.max_length, defaults.rope);
    attention.rope.width = read_rope_width(config, attention.head_dim, defaults.rope);
    model.max_length = attention.rope.max_length;
  }
  model.has_tied_embeddings =
      config.flag("tie_word_embeddings").value_or(defaults.has_tied_embeddings);
  return parts;
}

}  // namespace sailfin
