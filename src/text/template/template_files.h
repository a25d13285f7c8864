#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "text/template/value.h"

namespace sailfin {

struct TemplateSource {
  std::string text;
  std::filesystem::path file;
};

/// What a model's folder says about chats.
struct TemplateFiles {
  std::optional<TemplateSource> general;
  /// Takes the general template's place when a request has tools.
  std::optional<TemplateSource> for_tools;
  /// `bos_token` and its like.
  jinja::Dict special_tokens;
  /// Empty if tokenizer_config.json names none.
  std::string tokenizer_class;
};

/// Follows transformers' order of precedence. Throws Error, naming a malformed file.
TemplateFiles read_template_files(const std::filesystem::path& folder);

}  // namespace sailfin
