#include "text/tokenizer/tokenizer.h"

#include "core/error.h"
#include "text/tokenizer/class_rules.h"
#include "text/tokenizer/read_added_tokens.h"
#include "text/tokenizer/read_pipeline.h"
#include "text/tokenizer/stream_decoder.h"
#include "text/tokenizer/utf8.h"

namespace sailfin {

/// Text passes through: added tokens, normalizer, normalized added tokens, pre-tokenizer, model.
struct Tokenizer::Parts {
  Parts(const JsonField& file, const JsonField& settings, const std::filesystem::path& folder)
      : model(tokenizing::read_model(file)),
        steps(tokenizing::read_steps_as_transformers(file, settings, folder)),
        added(tokenizing::read_added_tokens(file, settings, folder, model.vocabulary(),
                                            steps.normalizer)),
        raw_splitter(added.tokens, /*normalized=*/false),
        normalized_splitter(added.tokens, /*normalized=*/true),
        texts(model.vocabulary(), added.tokens, steps.decoder) {}

  void encode(std::string_view text, std::vector<TokenId>& tokens) const {
    for (const auto& piece : raw_splitter.split(text)) {
      if (piece.token) {
        tokens.push_back(*piece.token);
      } else {
        encode_normalized(steps.normalizer(piece.text), piece.text.data() == text.data(), tokens);
      }
    }
  }

  void encode_normalized(std::string_view text, bool is_first, std::vector<TokenId>& tokens) const {
    for (const auto& piece : normalized_splitter.split(text)) {
      if (piece.token) {
        tokens.push_back(*piece.token);
      } else {
        std::vector<tokenizing::Word> words;
        steps.pre_tokenizer({std::string(piece.text), is_first && piece.text.data() == text.data()},
                            words);
        model.encode(words, tokens);
      }
    }
  }

  tokenizing::Bpe model;
  tokenizing::Steps steps;
  tokenizing::AddedVocabulary added;
  tokenizing::AddedTokenSplitter raw_splitter;
  tokenizing::AddedTokenSplitter normalized_splitter;
  tokenizing::TokenTexts texts;
};

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : parts_(std::make_unique<const Parts>(
          JsonField::read_file(folder / "tokenizer.json"),
          JsonField::read_file_if_present(folder / "tokenizer_config.json"), folder)) {}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (!tokenizing::is_valid_utf8(text)) reject("prompt", "the text is not valid UTF-8");
  const auto& [before, after] = parts_->steps.frame;
  std::vector<TokenId> tokens;
  if (add_special_tokens) tokens = before;
  parts_->encode(text, tokens);
  if (add_special_tokens) tokens.insert(tokens.end(), after.begin(), after.end());
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  StreamDecoder decoder(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId token : tokens) text += decoder.push(token);
  return text += decoder.finish();
}

std::string_view Tokenizer::token_bytes(TokenId token) const { return texts().find(token).bytes; }

std::string_view Tokenizer::token_spelling(TokenId token) const {
  return texts().find(token).spelling;
}

std::vector<TokenId> Tokenizer::eos_tokens() const {
  if (const auto eos = parts_->added.eos_token) return {*eos};
  return {};
}

const tokenizing::TokenTexts& Tokenizer::texts() const { return parts_->texts; }

}  // namespace sailfin
