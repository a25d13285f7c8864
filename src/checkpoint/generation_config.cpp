#include "checkpoint/generation_config.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>

#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

constexpr std::string_view kEosKey = "eos_token_id";

/// Advice to transformers' generate() that has no counterpart among a request's defaults.
constexpr std::array kUnusedSettings = {"bad_words_ids", "begin_suppress_tokens", "sequence_bias",
                                        "stop_strings", "suppress_tokens"};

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

GenerationConfig read_sampling_defaults(const Config& file) {
  GenerationConfig result = {
      .temperature = file.number("temperature"),
      .top_p = file.positive_number("top_p"),
      .top_k = file.integer("top_k"),
      .min_p = file.number("min_p"),
      .repetition_penalty = file.positive_number("repetition_penalty"),
  };
  if (result.temperature.value_or(0) < 0) file.refuse("temperature", "it must be at least 0");
  if (result.top_p.value_or(1) > 1) file.refuse("top_p", "it must be at most 1");
  if (result.top_k == -1) result.top_k = 0;
  if (result.top_k.value_or(0) < 0) file.refuse("top_k", "it must be at least -1");
  if (const double min_p = result.min_p.value_or(0); min_p < 0 || min_p > 1) {
    file.refuse("min_p", "it must be from 0 to 1");
  }
  return result;
}

void override_sampling_defaults(GenerationConfig& defaults, const std::string& text) {
  constexpr const char* kFlag = "--override-generation-config";
  constexpr auto kKeys = std::to_array<std::string_view>(
      {"temperature", "top_p", "top_k", "min_p", "repetition_penalty"});
  const Json object = parse_json(text, kFlag);
  if (!object.is_object()) fail("{} must be a JSON object", kFlag);
  for (const auto& item : object.items()) {
    if (std::ranges::count(kKeys, item.key()) > 0) continue;
    fail("{} cannot set {}, only {}", kFlag, item.key(), fmt::join(kKeys, ", "));
  }
  const GenerationConfig given = read_sampling_defaults(Config(object, kFlag));
  if (given.temperature) defaults.temperature = given.temperature;
  if (given.top_p) defaults.top_p = given.top_p;
  if (given.top_k) defaults.top_k = given.top_k;
  if (given.min_p) defaults.min_p = given.min_p;
  if (given.repetition_penalty) defaults.repetition_penalty = given.repetition_penalty;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder, const Config& config,
                                        std::int32_t vocab_size, const SamplingSources& sources) {
  const std::filesystem::path path = folder / "generation_config.json";
  // A dangling link is a damaged model, not one without the file.
  const bool is_present = exists(symlink_status(path));
  const Config file(is_present ? read_json_object(path) : Json::object(), path.string());

  GenerationConfig result = sources.has_file ? read_sampling_defaults(file) : GenerationConfig();
  if (!sources.overrides.empty()) override_sampling_defaults(result, sources.overrides);
  const bool takes_file = file.has(kEosKey) && !config.is_overridden(kEosKey);
  result.eos_tokens = read_eos_tokens(takes_file ? file : config, vocab_size);
  for (const char* key : kUnusedSettings) {
    if (file.is_set(key)) log_warning("{} sets {}, which is not applied", path.string(), key);
  }
  return result;
}

}  // namespace sailfin
