#include "text/tokenizer/token_texts.h"

#include <utility>

#include "text/tokenizer/byte_spelling.h"

namespace sailfin::tokenizing {

TokenTexts::TokenTexts(const Vocabulary& vocabulary, std::span<const AddedToken> added,
                       DecoderRules rules)
    : rules_(std::move(rules)) {
  texts_.reserve(vocabulary.entries().size() + added.size());
  for (const auto& entry : vocabulary.entries()) add(entry.id, entry.spelling, /*special=*/false);
  for (const AddedToken& token : added) {
    add(token.id, token.content, token.special);
    if (rules_.are_added_tokens_text && !vocabulary.find(token.content))
      texts_[token.id].bytes = token.content;
  }
}

const TokenTexts::Text& TokenTexts::find(TokenId token) const {
  return token >= 0 && token < std::ssize(texts_) ? texts_[token] : missing_;
}

std::string_view TokenTexts::first_bytes(TokenId token) const {
  return rules_.first_rewrites ? first_bytes_[token] : texts_[token].bytes;
}

void TokenTexts::add(TokenId token, const std::string& spelling, bool special) {
  if (token >= std::ssize(texts_)) texts_.resize(token + 1);
  texts_[token] = {.bytes = decode(spelling, rules_.rewrites),
                   .spelling = spelling,
                   .exists = true,
                   .special = special};
  if (!rules_.first_rewrites) return;
  first_bytes_.resize(texts_.size());
  first_bytes_[token] = decode(spelling, *rules_.first_rewrites);
}

std::string TokenTexts::decode(std::string spelling, std::span<const Normalizer> rewrites) const {
  if (!rewrites.empty()) spelling = normalize(spelling, rewrites);
  if (rules_.bytes == DecoderRules::Bytes::kByteLevel) {
    if (auto bytes = from_byte_level(spelling)) return std::move(*bytes);
  } else if (rules_.bytes == DecoderRules::Bytes::kByteFallback) {
    if (const auto byte = from_byte_token(spelling)) return {*byte};
  }
  return spelling;
}

}  // namespace sailfin::tokenizing
