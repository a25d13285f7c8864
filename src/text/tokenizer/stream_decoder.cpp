#include "text/tokenizer/stream_decoder.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "text/tokenizer/token_texts.h"

namespace sailfin {

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                             bool skip_special_tokens)
    : texts_(&tokenizer.texts()),
      skip_special_tokens_(skip_special_tokens),
      spaces_to_strip_(texts_->rules().stripped_spaces),
      characters_(texts_->rules().bytes == tokenizing::DecoderRules::Bytes::kByteFallback) {
  // A token of whole characters, not all spaces, leaves the same state whatever came before it.
  const auto settles = [&](TokenId token) {
    const tokenizing::TokenTexts::Text& known = texts_->find(token);
    if (!known.exists || known.special) return false;
    return std::ranges::all_of(
        std::array{std::string_view(known.bytes), texts_->first_bytes(token)},
        [](std::string_view bytes) {
          return bytes.find_first_not_of(' ') != std::string_view::npos &&
                 tokenizing::is_valid_utf8(bytes);
        });
  };
  std::size_t start = prompt.size();
  while (start > 0) {
    if (settles(prompt[--start])) break;
  }
  for (const TokenId token : prompt.subspan(start)) push(token);
}

std::string StreamDecoder::push(TokenId token) {
  const tokenizing::TokenTexts::Text& known = texts_->find(token);
  if (!known.exists || (known.special && skip_special_tokens_)) return {};

  std::string_view bytes = known.bytes;
  if (std::exchange(is_first_, false)) bytes = texts_->first_bytes(token);
  for (; spaces_to_strip_ > 0 && bytes.starts_with(' '); --spaces_to_strip_) bytes.remove_prefix(1);
  if (!bytes.empty()) spaces_to_strip_ = 0;

  std::string text;
  characters_.push(bytes, text);
  return text;
}

std::string StreamDecoder::finish() {
  std::string text;
  characters_.flush(text);
  return text;
}

}  // namespace sailfin
