#include "checkpoint/lora/peft_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

namespace sailfin {
namespace {

constexpr std::int32_t kMostRank = 1 << 16;

/// Those that are read below, or that change nothing once the tensors are saved.
constexpr auto kServedKeys = std::to_array<std::string_view>({"alpha_pattern",
                                                              "astra_config",
                                                              "auto_mapping",
                                                              "base_model_name_or_path",
                                                              "bias",
                                                              "corda_config",
                                                              "ensure_weight_tying",
                                                              "eva_config",
                                                              "exclude_modules",
                                                              "fan_in_fan_out",
                                                              "inference_mode",
                                                              "init_lora_weights",
                                                              "layers_pattern",
                                                              "layers_to_transform",
                                                              "loftq_config",
                                                              "lora_alpha",
                                                              "lora_dropout",
                                                              "lora_ga_config",
                                                              "megatron_config",
                                                              "megatron_core",
                                                              "peft_type",
                                                              "peft_version",
                                                              "qalora_group_size",
                                                              "r",
                                                              "rank_pattern",
                                                              "revision",
                                                              "runtime_config",
                                                              "target_modules",
                                                              "task_type",
                                                              "use_rslora"});

/// What the better-known of the other keys turn on.
constexpr auto kFeatures = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"use_dora", "DoRA is"},
    {"modules_to_save", "whole modules in an adapter are"},
    {"lora_bias", "an adapter's biases are"},
    {"alora_invocation_tokens", "Activated LoRA is"},
    {"target_parameters", "adapters on routed experts are"},
    {"trainable_token_indices", "trained token embeddings are"},
});

constexpr std::string_view kRemedy = "merge the adapter into the model, and serve that";

/// PEFT gains keys with each release, and leaves them null or false unless they are used.
void refuse_variants(const Config& config) {
  config.expect_text("peft_type", "LORA");
  for (const std::string& key : config.keys()) {
    if (std::ranges::count(kServedKeys, key) > 0 || !config.is_set(key)) continue;
    const auto* feature =
        std::ranges::find_if(kFeatures, [&](const auto& known) { return known.first == key; });
    config.refuse(key,
                  fmt::format("{} not supported; {}",
                              feature != kFeatures.end() ? feature->second : "that is", kRemedy));
  }
  if (config.text("bias").value_or("none") != "none") {
    config.refuse("bias", fmt::format("an adapter's biases are not supported; {}", kRemedy));
  }
  constexpr std::string_view kStart = "init_lora_weights";
  constexpr auto kPlainStarts =
      std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "mica", "lora_ga"});
  if (config.is_text(kStart) && std::ranges::count(kPlainStarts, *config.text(kStart)) == 0) {
    config.refuse(kStart,
                  "such an adapter belongs to changed base weights; save it with PEFT's "
                  "path_initial_model_for_weight_conversion");
  }
}

/// As PEFT matches the keys of a pattern.
NamePattern ending_in(const std::string& expression) {
  return regex_at_start(fmt::format(R"((.*\.)?({})$)", expression));
}

}  // namespace

PeftConfig::PeftConfig(const Config& config) {
  refuse_variants(config);
  rank_.usual = config.required_count("r", kMostRank);
  const std::optional<double> alpha = config.number("lora_alpha");
  if (!alpha) config.refuse("lora_alpha", "it must be a number");
  alpha_.usual = *alpha;
  is_rank_stabilized_ = config.flag("use_rslora").value_or(false);
  if (const std::optional<Config> ranks = config.section("rank_pattern")) {
    for (const std::string& key : ranks->keys()) {
      rank_.exceptions.emplace_back(ending_in(key), ranks->required_count(key, kMostRank));
    }
  }
  if (const std::optional<Config> alphas = config.section("alpha_pattern")) {
    for (const std::string& key : alphas->keys()) {
      alpha_.exceptions.emplace_back(ending_in(key), alphas->number(key).value());
    }
  }
}

std::int32_t PeftConfig::rank_of(const std::string& module) const {
  return static_cast<std::int32_t>(rank_.of(module));
}

double PeftConfig::scale_of(const std::string& module) const {
  const double rank = rank_.of(module);
  return alpha_.of(module) / (is_rank_stabilized_ ? std::sqrt(rank) : rank);
}

double PeftConfig::Setting::of(const std::string& module) const {
  for (const auto& [matches, value] : exceptions) {
    if (matches(module)) return value;
  }
  return usual;
}

}  // namespace sailfin
