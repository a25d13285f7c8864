#include "checkpoint/config/overrides.h"

#include <nlohmann/json.hpp>

#include <array>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

/// An override of `key` removes `rival` from the file, where it could win.
struct Rivalry {
  std::string_view key;
  std::string_view rival;
};

constexpr auto kRivalries = std::to_array<Rivalry>({
    {"torch_dtype", "dtype"},
    {"rope_parameters", "rope_scaling"},
    {"rope_scaling", "rope_parameters"},
    {"architectures", "model_type"},
    {"model_type", "architectures"},
    {"use_sliding_window", "layer_types"},
    {"max_window_layers", "layer_types"},
});

constexpr const char* kSparseSection = "sparse_attention_config";

/// At the top level a setting outlives a new scaling, and gives way to a new value.
void lift_rope_setting(Json& config, const char* name) {
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const auto rope = config.find(key);
    if (rope == config.end() || !rope->contains(name)) continue;
    Json value = std::move(rope->at(name));
    rope->erase(name);
    if (!value.is_null()) config[name] = std::move(value);
  }
}

void lift_section(Json& config, const char* name, std::string_view source) {
  if (!config.contains(name) || config[name].is_null()) return;
  const Json section = std::move(config[name]);
  if (!section.is_object()) fail("{}: {} must be an object", source, name);
  config.erase(name);
  for (const auto& [key, value] : section.items()) {
    if (key == "architectures" || key == "model_type") continue;
    // As in transformers, either level can tie them.
    if (key == "tie_word_embeddings" && config.value(key, Json()) == true) continue;
    if (!value.is_null() || !config.contains(key)) config[key] = value;
  }
}

}  // namespace

void lift_sections(Json& config, std::string_view source) {
  lift_section(config, "text_config", source);
  lift_section(config, kSparseSection, source);
}

std::vector<std::string> apply_overrides(std::string_view overrides, Json& config) {
  if (overrides.empty()) return {};
  Json changes = parse_json(overrides, "--hf-overrides");
  if (!changes.is_object()) {
    fail(R"(--hf-overrides must be a JSON object, such as '{{"rope_theta": 1000000}}')");
  }
  lift_sections(changes, "--hf-overrides");
  // Only a null is left under this name, and the file's keys are no longer there to go with it.
  if (changes.contains(kSparseSection)) changes["use_sparse_attention"] = false;

  for (const char* setting : {"rope_theta", "partial_rotary_factor"}) {
    if (changes.contains(setting) || changes.contains("rope_parameters") ||
        changes.contains("rope_scaling")) {
      lift_rope_setting(config, setting);
    }
  }
  for (const Rivalry& rivalry : kRivalries) {
    if (changes.contains(rivalry.key)) config.erase(std::string(rivalry.rival));
  }
  std::vector<std::string> keys;
  for (const auto& [key, value] : changes.items()) {
    config[key] = value;
    keys.push_back(key);
  }
  return keys;
}

}  // namespace sailfin
