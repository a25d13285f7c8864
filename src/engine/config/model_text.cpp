#include "engine/config/model_text.h"

#include "core/error.h"
#include "core/log.h"

namespace sailfin {

ModelText::ModelText(const std::filesystem::path& folder, LoadFormat format,
                     const TemplateOverrides& overrides)
    : folder_(folder), default_variables_(overrides.variables) {
  if (!std::filesystem::exists(folder / "tokenizer.json")) {
    if (format != LoadFormat::kDummy && std::filesystem::exists(folder / "tokenizer_config.json")) {
      fail("{} has no tokenizer.json; download it, or save the tokenizer with transformers",
           folder.string());
    }
    return;
  }
  tokenizer_ = std::make_unique<Tokenizer>(folder);
  try {
    config_ = read_tokenizer_config(folder, overrides);
    chat_template_ = ChatTemplate::load(folder, overrides);
  } catch (const Error& error) {
    // Completions need no template.
    why_no_template_ = fmt::format("the model's chat template is unusable: {}", error.what());
    log_warning("Chat will be refused, because {}", why_no_template_);
  }
}

const Tokenizer& ModelText::tokenizer_for(const std::string& field) const {
  if (!tokenizer_) reject(field, "the model has no tokenizer.json, so it serves token ids only");
  return *tokenizer_;
}

std::string ModelText::render(const Conversation& conversation) const {
  tokenizer_for("messages");
  if (!conversation.chat_template.empty()) {
    return load_given_template(conversation.chat_template)->render(conversation);
  }
  if (!chat_template_)
    reject("messages", "{}; send a prompt, not messages, or start with --chat-template",
           why_no_template_);
  return chat_template_->render(conversation);
}

std::unique_ptr<ChatTemplate> ModelText::load_given_template(const std::string& text) const try {
  return ChatTemplate::load(folder_, {.text = text, .variables = default_variables_});
} catch (const Error& error) {
  throw RequestError("chat_template", error.what());
}

}  // namespace sailfin
