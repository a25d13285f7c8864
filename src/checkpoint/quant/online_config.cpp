#include "checkpoint/quant/online_config.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "checkpoint/config/config.h"
#include "core/error.h"

namespace sailfin {
namespace {

constexpr const char* kFlag = "--online-quant-config";

OnlineFormat read_online_format(const Config& settings, std::string_view key) {
  if (const auto format = find_online_format(settings.text(key).value_or(""))) return *format;
  settings.refuse(key, "the supported ones are ptpc_fp8, per_block_fp8 and mxfp8");
}

NamePattern pattern_of(const std::string& entry) {
  if (entry.starts_with("re:")) return regex_anywhere(entry.substr(3));
  if (entry.find_first_of("*?") == std::string::npos) return name_or_parent(entry);
  // "*.gate.*" is written for a router, though there is no module within one.
  return [whole = glob(entry), parent = glob(entry + ".*")](const std::string& module) {
    return whole(module) || whole(module + ".") || parent(module);
  };
}

}  // namespace

std::optional<OnlineFormat> find_online_format(std::string_view name) {
  if (name == "ptpc_fp8") return OnlineFormat{"ptpc_fp8", dynamic_fp8()};
  if (name == "per_block_fp8" || name == "per_block128_fp8") {
    return OnlineFormat{"per_block_fp8", dynamic_fp8(kFp8Block, kFp8Block)};
  }
  if (name == "mxfp8") return OnlineFormat{"mxfp8", dynamic_fp8(1, kMxGroup)};
  return std::nullopt;
}

OnlineConfig parse_online_config(std::string_view text) {
  Json object = parse_json(text, kFlag);
  if (!object.is_object()) fail("{} must be a JSON object", kFlag);
  const Config settings(std::move(object), kFlag);
  for (const std::string& key : settings.keys()) {
    if (key != "global_quant_config" && key != "layer_quant_config" && key != "exclude_layer") {
      settings.refuse(key,
                      "the only keys are global_quant_config, layer_quant_config and "
                      "exclude_layer");
    }
  }
  OnlineConfig config;
  for (const std::string& entry : settings.all_texts("exclude_layer")) {
    if (!entry.empty()) config.rules.push_back({entry, pattern_of(entry), std::nullopt});
  }
  if (const auto layers = settings.section("layer_quant_config")) {
    for (const std::string& entry : layers->keys()) {
      config.rules.push_back({entry, pattern_of(entry), read_online_format(*layers, entry)});
    }
  }
  if (!settings.text("global_quant_config").value_or("").empty()) {
    config.format = read_online_format(settings, "global_quant_config");
  }
  return config;
}

}  // namespace sailfin
