#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config/config.h"

namespace sailfin {

/// How the model's makers want it sampled.
struct GenerationConfig {
  /// From generation_config.json, or else from config.json. All are within the vocabulary.
  std::vector<std::int32_t> eos_tokens;

  // Defaults for the fields of the same names in SamplingParams, each within its valid range.
  std::optional<double> temperature;
  std::optional<double> top_p;
  /// Zero keeps all.
  std::optional<std::int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<bool> skip_special_tokens;
  /// For a request without `max_tokens`.
  std::optional<std::int32_t> max_new_tokens;
  /// Whether that limits every request, as in vLLM it does if the user set it.
  bool caps_max_tokens = false;
};

/// Where the defaults of sampling come from.
struct SamplingSources {
  bool has_file = true;
  /// A JSON object whose values win, or empty.
  std::string overrides;
};

/// Reads the folder's generation_config.json, which need not exist. `config` is its config.json.
GenerationConfig read_generation_config(const std::filesystem::path& folder, const Config& config,
                                        std::int32_t vocab_size,
                                        const SamplingSources& sources = {});

}  // namespace sailfin
