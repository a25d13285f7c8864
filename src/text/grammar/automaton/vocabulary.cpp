#include "text/grammar/automaton/vocabulary.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::grammar {
namespace {

constexpr std::uint8_t kNotPlain = Vocabulary::kMostPlainCharacters + 1;

/// Removes the plain characters at the front, up to the limit, and counts them.
std::uint8_t take_plain(std::string_view& text) {
  std::uint8_t count = 0;
  for (; !text.empty() && count < Vocabulary::kMostPlainCharacters; ++count) {
    const tokenizing::Character character = tokenizing::first_character(text);
    if (character.size == 0 || !Vocabulary::plain_characters().contains(character.code)) break;
    text.remove_prefix(character.size);
  }
  return count;
}

SymbolRange symbols_of(std::int64_t first, std::int64_t last) {
  return {kFirstToken + static_cast<Symbol>(first), kFirstToken + static_cast<Symbol>(last)};
}

}  // namespace

Vocabulary::Vocabulary(std::vector<Token> tokens)
    : tokens_(std::move(tokens)), plain_(kNotPlain, TokenMask(mask_words(size()))) {
  std::vector<TokenTrie::Entry> plain;
  std::vector<TokenTrie::Entry> others;
  std::array<std::vector<TokenTrie::Entry>, kNotPlain> rests;
  std::vector<SymbolRange> usable;
  for (TokenId token = 0; token < size(); ++token) {
    if (!tokens_[token].text.empty() && !tokens_[token].ends_reply) {
      usable.push_back(symbols_of(token, token));
    }
    const std::string_view text = text_of(token);
    if (text.empty()) continue;
    most_bytes_ = std::max(most_bytes_, text.size());
    std::string_view rest = text;
    const std::uint8_t count = take_plain(rest);
    if (rest.empty()) {
      plain.push_back({token, text, count});
      for (int most = count; most < kNotPlain; ++most) set_token(plain_[most], token, true);
    } else {
      others.push_back({token, text, kNotPlain});
      rests[count].push_back({token, rest, kNotPlain});
    }
  }
  any_token_ = SymbolSet(std::move(usable));
  // Apart, so that a walk passes over the plain ones at once.
  trie_.add(std::move(others));
  trie_.add(std::move(plain));
  for (int count = 0; count < kNotPlain; ++count) rests_[count].add(std::move(rests[count]));
}

const SymbolSet& Vocabulary::plain_characters() {
  // The separators of lines and paragraphs are left out so that a pattern's dot takes them all.
  static const SymbolSet kPlain =
      SymbolSet::unicode() - SymbolSet{{0, 0x1F}, {0x2028, 0x2029}} - SymbolSet::of("\"\\");
  return kPlain;
}

std::string_view Vocabulary::text_of(TokenId token) const {
  const Token& entry = tokens_.at(token);
  return entry.is_hidden || entry.ends_reply ? std::string_view() : entry.text;
}

SymbolSet Vocabulary::named(std::string_view text) const {
  std::vector<SymbolRange> found;
  for (TokenId token = 0; token < size() && !text.empty(); ++token) {
    if (tokens_[token].text == text) found.push_back(symbols_of(token, token));
  }
  if (found.empty()) fail("the model has no token '{:.100}'", text);
  return SymbolSet(std::move(found));
}

SymbolRange Vocabulary::numbered(std::int64_t first, std::int64_t last) const {
  if (first < 0 || first > last || last >= size()) {
    fail("the model has no token {}: its ids are 0 to {}", last < size() ? first : last,
         size() - 1);
  }
  return symbols_of(first, last);
}

}  // namespace sailfin::grammar
