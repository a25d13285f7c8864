#include "models/families/settings.h"

#include <fmt/core.h>

#include <optional>
#include <string>

namespace sailfin {
namespace {

// As kMostWidth.
constexpr std::int32_t kMostExpertWidth = 1 << 17;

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

bool is_kind(const std::string& name, const LayerKind& kind) {
  return name == kind.name || (!name.empty() && name == kind.former_name);
}

}  // namespace

std::optional<DType> read_saved_type(const Config& config) {
  const auto name = config.text(config.has("dtype") ? "dtype" : "torch_dtype");
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    if (name == name_of(type)) return type;
  }
  return std::nullopt;
}

std::int32_t read_up_to(const Config& config, std::string_view key, std::int32_t most,
                        std::int32_t fallback) {
  const std::int64_t value = config.integer(key).value_or(fallback);
  if (value < 0 || value > most) config.refuse(key, fmt::format("it must be from 0 to {}", most));
  return static_cast<std::int32_t>(value);
}

Routing read_routing(const Config& config, Routing defaults, std::string_view top_k_key) {
  Routing routing = defaults;
  routing.experts.value = read_expert_count(config).value_or(defaults.experts.value);
  routing.top_k = config.count(top_k_key).value_or(defaults.top_k);
  if (routing.top_k > routing.experts.value) {
    config.refuse(top_k_key, fmt::format("a token cannot take {} of {} experts", routing.top_k,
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
                                   const LayerKind& if_false, const LayerKind& if_true,
                                   const ModelSpec& model) {
  std::vector<bool> switches;
  for (const std::string& name :
       for_each_layer(config.texts(key).value_or(std::vector<std::string>()), config, key, model)) {
    if (!is_kind(name, if_false) && !is_kind(name, if_true)) {
      config.refuse(key, fmt::format(R"(layer {} is neither "{}" nor "{}")", switches.size(),
                                     if_false.name, if_true.name));
    }
    switches.push_back(is_kind(name, if_true));
  }
  return switches;
}

std::int32_t read_window(const Config& config, std::int32_t fallback) {
  if (!config.mentions("sliding_window")) return fallback;
  return config.count("sliding_window").value_or(0);
}

std::vector<std::int32_t> read_windows(const Config& config, std::int32_t window,
                                       std::int64_t first_layer, const ModelSpec& model) {
  const bool has_list = config.has("layer_types");
  const std::vector<bool> listed =
      has_list ? read_layer_kinds(config, "layer_types", kFullAttention, kSlidingAttention, model)
               : std::vector<bool>();
  std::vector<std::int32_t> windows;
  for (std::int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    const bool slides = has_list ? listed[layer] : layer >= first_layer;
    if (has_list && slides && window == 0) {
      config.refuse("layer_types", "the model has no sliding_window in use");
    }
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

std::vector<std::int32_t> read_periodic_windows(const Config& config, std::int32_t window,
                                                std::int32_t period, const ModelSpec& model) {
  std::vector<std::int32_t> windows = read_windows(config, window, /*first_layer=*/0, model);
  if (config.has("layer_types")) return windows;
  for (std::size_t layer = period - 1; layer < windows.size(); layer += period) windows[layer] = 0;
  return windows;
}

}  // namespace sailfin
