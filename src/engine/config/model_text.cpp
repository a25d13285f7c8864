#include "engine/config/model_text.h"

#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "text/template/harmony_prompt.h"
#include "text/template/parsed_conversation.h"
#include "text/tokenizer/tiktoken.h"

namespace sailfin {
namespace {

/// Some 250 histories of 100,000 tokens.
constexpr std::size_t kChunkCacheBytes = 256 << 20;

RenderTemplate renderer_of(const ChatTemplate& chat_template) {
  return [&](ParsedConversation conversation) {
    return chat_template.render(std::move(conversation));
  };
}

}  // namespace

ModelText::ModelText(const std::filesystem::path& folder, LoadFormat format,
                     const TemplateOverrides& overrides, bool remembers_prompts)
    : folder_(folder), default_variables_(overrides.variables) {
  if (!exists(folder / "tokenizer.json") && !exists(folder / tokenizing::kTiktokenFile)) {
    if (format != LoadFormat::kDummy && std::filesystem::exists(folder / "tokenizer_config.json")) {
      fail("{} has no tokenizer.json; download it, or save the tokenizer with transformers",
           folder.string());
    }
    return;
  }
  tokenizer_ = std::make_unique<Tokenizer>(folder);
  if (remembers_prompts) {
    chunk_cache_ =
        std::make_unique<ChunkCache>(ChunkCache::Options{.most_bytes = kChunkCacheBytes});
  }
  try {
    config_ = read_tokenizer_config(folder, overrides);
    chat_template_ = ChatTemplate::load(folder, overrides);
    writes_harmony_ =
        chat_template_ && !overrides.text && writes_harmony(renderer_of(*chat_template_));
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

std::vector<TokenId> ModelText::tokenize(std::string_view text, bool add_special_tokens,
                                         std::string_view cache_salt) const {
  const Tokenizer& tokenizer = tokenizer_for("prompt");
  return chunk_cache_ ? tokenizer.encode(text, add_special_tokens, *chunk_cache_, cache_salt)
                      : tokenizer.encode(text, add_special_tokens);
}

void ModelText::forget_prompts() const {
  if (chunk_cache_) chunk_cache_->clear();
}

std::string ModelText::render(ParsedConversation conversation) const {
  tokenizer_for("messages");
  if (!conversation.chat_template.empty()) {
    const auto given = load_given_template(conversation.chat_template);
    return given->render(std::move(conversation));
  }
  if (!chat_template_)
    reject("messages", "{}; send a prompt, not messages, or start with --chat-template",
           why_no_template_);
  if (writes_harmony_)
    return write_harmony_prompt(std::move(conversation), renderer_of(*chat_template_));
  return chat_template_->render(std::move(conversation));
}

std::unique_ptr<ChatTemplate> ModelText::load_given_template(const std::string& text) const try {
  return ChatTemplate::load(folder_, {.text = text, .variables = default_variables_});
} catch (const Error& error) {
  throw RequestError("chat_template", error.what());
}

}  // namespace sailfin
