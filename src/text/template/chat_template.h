#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "sailfin/engine.h"

namespace sailfin {

/// What --chat-template and --default-chat-template-kwargs give.
struct TemplateOverrides {
  /// Takes the place of all the model's templates.
  std::optional<std::string> text;
  /// A JSON object, or empty.
  std::string variables;
};

/// Throws Error, naming the flag, for a missing file, or for text that does not parse.
TemplateOverrides read_template_overrides(const EngineOptions& options);

/// The text of each special token, and of `chat_template`. Throws Error for a malformed file.
std::map<std::string, std::string> read_tokenizer_config(const std::filesystem::path& folder,
                                                         const TemplateOverrides& overrides);

/// A model's Jinja chat template. Wherever it shows all of a conversation, the prompt is that of
/// transformers, character for character. Thread-safe.
class ChatTemplate {
 public:
  /// Null if the folder has no template. Throws Error for one that does not parse.
  static std::unique_ptr<ChatTemplate> load(const std::filesystem::path& folder,
                                            const TemplateOverrides& overrides = {});
  ~ChatTemplate();

  /// Throws RequestError for messages that are malformed, or that the template cannot be made to
  /// show.
  std::string render(const Conversation& conversation) const;
  std::string render(ParsedConversation conversation) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace sailfin
