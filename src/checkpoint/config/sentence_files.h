#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/packed.h"

namespace sailfin {

/// What sentence-transformers saves beside a model, to say how its output is made.
struct SentenceFiles {
  /// Set if there is a Pooling module.
  std::optional<Pooling> pooling;
  bool pools_prompt = true;
  bool normalizes = false;
  /// Of a LogitScore module: the token whose logit is the score, and perhaps one to subtract.
  std::vector<std::int32_t> scored_tokens;
  /// The class that a cross-encoder applies to its scores.
  std::optional<std::string> activation;

  std::map<std::string, std::string> prompts;
  /// The text of the one that applies if none is named.
  std::string default_prompt;
  std::optional<std::int32_t> max_length;
  std::optional<std::int32_t> dimensions;

  /// Whether texts go through the chat template, as messages.
  bool uses_template = false;
  /// For that template: a JSON object.
  std::string template_variables = "{}";
};

/// Whether the folder has modules.json.
bool has_sentence_files(const std::filesystem::path& folder);
/// Whether it is one of those that are read, by its path within the folder.
bool is_sentence_file(std::string_view path);

/// Any of the files may be absent. Throws Error for a module or a setting that is not supported.
SentenceFiles read_sentence_files(const std::filesystem::path& folder);

}  // namespace sailfin
