#include "checkpoint/config/generation_config.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

constexpr std::string_view kEosKey = "eos_token_id";

/// The keys that vLLM takes as defaults of a request.
constexpr auto kDefaults = std::to_array<std::string_view>(
    {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty",
     "frequency_penalty", "max_new_tokens", "skip_special_tokens"});

/// Advice to transformers' generate() that vLLM does not take either, and its value of no effect.
constexpr auto kUnusedSettings = std::to_array<std::pair<std::string_view, double>>({
    {"bad_words_ids", 0},
    {"begin_suppress_tokens", 0},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"exponential_decay_length_penalty", 0},
    {"forced_bos_token_id", -1},
    {"forced_eos_token_id", -1},
    {"guidance_scale", 1},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"no_repeat_ngram_size", 0},
    {"num_beams", 1},
    {"sequence_bias", 0},
    {"stop_strings", 0},
    {"suppress_tokens", 0},
    {"top_h", 1},
    {"typical_p", 1},
    {"watermarking_config", 0},
});

std::vector<std::int32_t> read_eos_tokens(const Config& config, std::int32_t vocab_size) {
  std::vector<std::int32_t> tokens;
  std::set<std::int64_t> seen;
  for (const std::int64_t id : config.integers(kEosKey).value_or(std::vector<std::int64_t>())) {
    if (id < 0 || id >= vocab_size) {
      log_warning("{} {} is outside the vocabulary of {} tokens, and will never end a reply",
                  kEosKey, id, vocab_size);
    } else if (seen.insert(id).second) {
      tokens.push_back(static_cast<std::int32_t>(id));
    }
  }
  return tokens;
}

std::optional<double> number_within(const Config& file, std::string_view key, double lowest,
                                    double highest) {
  const std::optional<double> value = file.number(key);
  if (value && (*value < lowest || *value > highest)) {
    file.refuse(key, fmt::format("it must be from {} to {}", lowest, highest));
  }
  return value;
}

/// Changes the defaults that `file` has.
void read_sampling_defaults(const Config& file, GenerationConfig& defaults) {
  constexpr double kMostPenalty = 2;
  const auto take = [](auto& setting, const auto& value) {
    if (value) setting = value;
  };
  take(defaults.temperature, file.number("temperature"));
  take(defaults.top_p, number_within(file, "top_p", 0, 1));
  take(defaults.top_k, file.integer("top_k"));
  take(defaults.min_p, number_within(file, "min_p", 0, 1));
  take(defaults.repetition_penalty, file.positive_number("repetition_penalty"));
  take(defaults.presence_penalty,
       number_within(file, "presence_penalty", -kMostPenalty, kMostPenalty));
  take(defaults.frequency_penalty,
       number_within(file, "frequency_penalty", -kMostPenalty, kMostPenalty));
  take(defaults.max_new_tokens, file.count("max_new_tokens"));
  take(defaults.skip_special_tokens, file.flag("skip_special_tokens"));
  if (defaults.temperature.value_or(0) < 0) file.refuse("temperature", "it must be at least 0");
  if (defaults.top_k == -1) defaults.top_k = 0;
  if (defaults.top_k.value_or(0) < 0) file.refuse("top_k", "it must be at least -1");
}

void override_sampling_defaults(const std::string& text, GenerationConfig& defaults) {
  constexpr const char* kFlag = "--override-generation-config";
  const Json object = parse_json(text, kFlag);
  if (!object.is_object()) fail("{} must be a JSON object", kFlag);
  for (const auto& item : object.items()) {
    if (std::ranges::count(kDefaults, item.key()) > 0) continue;
    fail("{} cannot set {}, only {}", kFlag, item.key(), fmt::join(kDefaults, ", "));
  }
  const Config given(object, kFlag);
  read_sampling_defaults(given, defaults);
  defaults.caps_max_tokens = given.has("max_new_tokens");
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const Config& config,
                                        std::int32_t vocab_size, const SamplingSources& sources) {
  const std::filesystem::path path = folder / "generation_config.json";
  // A dangling link is a damaged model, not one without the file.
  const bool is_present = exists(symlink_status(path));
  const Config file(is_present ? read_json_object(path) : Json::object(), path.string());

  GenerationConfig result;
  if (sources.has_file) read_sampling_defaults(file, result);
  if (!sources.overrides.empty()) override_sampling_defaults(sources.overrides, result);
  const bool takes_file = file.has(kEosKey) && !config.is_overridden(kEosKey);
  result.eos_tokens = read_eos_tokens(takes_file ? file : config, vocab_size);
  for (const auto& [key, neutral] : kUnusedSettings) {
    if (!file.is_set(key) || file.equals(key, neutral)) continue;
    log_warning("{} sets {}, which is not applied, as in vLLM", path.string(), key);
  }
  return result;
}

}  // namespace sailfin
