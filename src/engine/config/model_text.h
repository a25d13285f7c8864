#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/tensors/tensor_source.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/chunk_cache.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {

/// A model's tokenizer and chat template, either of which it may lack.
class ModelText {
 public:
  /// Throws Error if the tokenizer is malformed, or if only part of it is there.
  ModelText(const std::filesystem::path& folder, LoadFormat format,
            const TemplateOverrides& overrides, bool remembers_prompts = false);

  /// Null if there is none.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }
  // These three throw RequestError if there is none.
  const Tokenizer& tokenizer_for(const std::string& field) const;
  /// From the cache of chunks, if the model remembers prompts.
  std::vector<TokenId> tokenize(std::string_view text, bool add_special_tokens,
                                std::string_view cache_salt) const;
  /// By the conversation's own template, if it has one.
  std::string render(ParsedConversation conversation) const;
  void forget_prompts() const;
  /// As EngineInfo::tokenizer_config.
  const std::map<std::string, std::string>& config() const { return config_; }

 private:
  std::unique_ptr<ChatTemplate> load_given_template(const std::string& text) const;

  std::filesystem::path folder_;
  std::string default_variables_;
  std::unique_ptr<const Tokenizer> tokenizer_;
  /// Null if prompts are not remembered.
  std::unique_ptr<ChunkCache> chunk_cache_;
  std::unique_ptr<const ChatTemplate> chat_template_;
  /// The template is gpt-oss's own, and writes only the opening.
  bool writes_harmony_ = false;
  std::map<std::string, std::string> config_;
  std::string why_no_template_ = "the model has no chat template";
};

}  // namespace sailfin
