#include "models/model_spec.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

// Far above any real model, and low enough that no size computed from them overflows.
constexpr std::int32_t kMostTokens = 1 << 24;
constexpr std::int32_t kMostWidth = 1 << 20;
constexpr std::int32_t kMostHeads = 1 << 10;
constexpr std::int32_t kMostHeadWidth = 1 << 10;
constexpr std::int32_t kMostLayers = 1 << 12;
constexpr std::int32_t kMostExperts = 1 << 10;
constexpr std::int32_t kMostExpertWidth = 1 << 17;

constexpr std::int32_t kDefaultWindow = 4096;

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

/// The names of layers' kinds that transformers still reads, with those that it writes.
using FormerKind = std::pair<std::string_view, std::string_view>;
constexpr auto kFormerKinds = std::to_array<FormerKind>({
    {"attention", "full_attention"},
    {"minimax_m3_sparse", "indexed_attention"},
});

void refuse_unsupported_settings(const Config& config, const FamilyDefaults& defaults) {
  for (const char* key : kUnsupportedSettings) {
    if (config.is_set(key)) {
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
  if (config.flag("is_causal") == false) {
    config.refuse("is_causal", "only causal attention is supported");
  }
  if (config.number("logit_scale").value_or(1) != 1) {
    config.refuse("logit_scale", "only 1 is supported");
  }
}

std::optional<DType> read_saved_type(const Config& config) {
  const auto name = config.text(config.has("dtype") ? "dtype" : "torch_dtype");
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    if (name == name_of(type)) return type;
  }
  return std::nullopt;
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
                           const ModelSpec& model) {
  const std::int32_t head_dim =
      config.count("head_dim", kMostHeadWidth)
          .value_or(defaults.head_dim.value_or(model.hidden_size / model.query_heads));
  if (head_dim == 0 || head_dim % 2 != 0) {
    config.refuse("head_dim",
                  fmt::format("RoPE needs heads of a positive, even width, not {}", head_dim));
  }
  return head_dim;
}

/// transformers takes either key for either family, and version 5 always writes the first.
std::optional<std::int32_t> read_expert_count(const Config& config) {
  constexpr std::string_view kKey = "num_local_experts";
  constexpr std::string_view kOtherKey = "num_experts";
  const auto count = config.count(kKey, kMostExperts);
  const auto other = config.count(kOtherKey, kMostExperts);
  if (!count || (other && config.is_overridden(kOtherKey))) return other;
  if (other && other != count && !config.is_overridden(kKey)) {
    config.refuse(kOtherKey, fmt::format("{} is {}, and the two mean the same", kKey, *count));
  }
  return count;
}

template <typename T>
std::vector<T> for_each_layer(std::vector<T> list, const Config& config, std::string_view key,
                              const ModelSpec& model) {
  const std::size_t layers = model.layers.size();
  if (model.may_drop_layers ? list.size() < layers : list.size() != layers) {
    config.refuse(key, fmt::format("it must have one entry for each of {} layers, not {}", layers,
                                   list.size()));
  }
  list.resize(layers);
  return list;
}

}  // namespace

bool ModelSpec::has_experts() const {
  return std::ranges::any_of(layers, &LayerConfig::has_experts);
}

std::int64_t ModelSpec::indexers() const {
  return std::ranges::count_if(layers, &LayerConfig::has_indexer);
}

std::int64_t ModelSpec::mlp_width() const {
  return std::ranges::all_of(layers, &LayerConfig::has_experts) ? 0 : intermediate_size;
}

ModelSpec read_shared_settings(const Config& config, const FamilyDefaults& defaults) {
  refuse_unsupported_settings(config, defaults);
  ModelSpec model;
  model.saved_type = read_saved_type(config);
  model.vocab_size = config.required_count("vocab_size", kMostTokens);
  model.hidden_size = config.required_count("hidden_size", kMostWidth);
  model.intermediate_size = config.required_count("intermediate_size", kMostWidth);
  model.query_heads = config.required_count("num_attention_heads", kMostHeads);
  model.kv_heads = read_kv_heads(config, defaults, model.query_heads);
  model.head_dim = read_head_dim(config, defaults, model);
  model.layers.resize(config.required_count("num_hidden_layers", kMostLayers));
  model.may_drop_layers = config.is_overridden("num_hidden_layers");
  model.norm_epsilon = config.positive_number("rms_norm_eps").value_or(defaults.norm_epsilon);
  model.rope = read_rope_config(
      config, config.count("max_position_embeddings").value_or(defaults.max_position_embeddings),
      defaults.rope_base);
  model.rope.width = read_rope_width(config, model.head_dim, defaults.may_rotate_partly);
  model.has_tied_embeddings = config.flag("tie_word_embeddings").value_or(false);
  return model;
}

Routing read_routing(const Config& config, Routing defaults) {
  constexpr std::string_view kTopK = "num_experts_per_tok";
  Routing routing = defaults;
  routing.experts.value = read_expert_count(config).value_or(defaults.experts.value);
  routing.top_k = config.count(kTopK).value_or(defaults.top_k);
  if (routing.top_k > routing.experts.value) {
    config.refuse(kTopK, fmt::format("a token cannot take {} of {} experts", routing.top_k,
                                     routing.experts.value));
  }
  return routing;
}

std::int32_t read_expert_width(const Config& config, std::string_view key) {
  return config.required_count(key, kMostExpertWidth);
}

std::int32_t read_mlp_width(const Config& config, std::string_view key, std::int32_t fallback) {
  return config.count(key, kMostWidth).value_or(fallback);
}

std::vector<bool> read_layer_switches(const Config& config, std::string_view key,
                                      const ModelSpec& model) {
  const auto list = for_each_layer(config.integers(key).value_or(std::vector<std::int64_t>()),
                                   config, key, model);
  return {list.begin(), list.end()};
}

std::vector<bool> read_layer_kinds(const Config& config, std::string_view key,
                                   const std::array<std::string_view, 2>& kinds,
                                   const ModelSpec& model) {
  std::vector<bool> switches;
  for (std::string& kind :
       for_each_layer(config.texts(key).value_or(std::vector<std::string>()), config, key, model)) {
    const auto* former = std::ranges::find(kFormerKinds, kind, &FormerKind::first);
    if (former != kFormerKinds.end()) kind = former->second;
    if (kind != kinds[0] && kind != kinds[1]) {
      config.refuse(key, fmt::format(R"(layer {} is neither "{}" nor "{}")", switches.size(),
                                     kinds[0], kinds[1]));
    }
    switches.push_back(kind == kinds[1]);
  }
  return switches;
}

std::int32_t read_window(const Config& config) {
  if (!config.mentions("sliding_window")) return kDefaultWindow;
  return config.count("sliding_window").value_or(0);
}

void set_windows(const Config& config, std::int32_t window, std::int64_t first_layer,
                 ModelSpec& model) {
  const bool has_list = config.has("layer_types");
  const std::vector<bool> listed =
      has_list
          ? read_layer_kinds(config, "layer_types", {"full_attention", "sliding_attention"}, model)
          : std::vector<bool>();
  for (std::int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    const bool slides = has_list ? listed[layer] : layer >= first_layer;
    if (has_list && slides && window == 0) {
      config.refuse("layer_types", "the model has no sliding_window in use");
    }
    model.layers[layer].window = slides ? window : 0;
  }
}

}  // namespace sailfin
