#include "text/grammar/automaton/vocabulary.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::grammar {
namespace {

constexpr std::uint8_t kNotPlain = Vocabulary::kMostPlainCharacters + 1;

std::uint8_t plain_length(std::string_view text) {
  std::uint8_t length = 0;
  for (; !text.empty() && length < kNotPlain; ++length) {
    const tokenizing::Character character = tokenizing::first_character(text);
    if (character.size == 0 || !Vocabulary::plain_characters().contains(character.code)) {
      return kNotPlain;
    }
    text.remove_prefix(character.size);
  }
  return length;
}

SymbolRange symbols_of(std::int64_t first, std::int64_t last) {
  return {kFirstToken + static_cast<Symbol>(first), kFirstToken + static_cast<Symbol>(last)};
}

}  // namespace

Vocabulary::Vocabulary(std::vector<Token> tokens)
    : tokens_(std::move(tokens)), plain_(kNotPlain, TokenMask(mask_words(size()))) {
  std::vector<std::uint8_t> lengths(tokens_.size());
  std::vector<SymbolRange> usable;
  for (TokenId token = 0; token < size(); ++token) {
    if (!tokens_[token].text.empty() && !tokens_[token].ends_reply) {
      usable.push_back(symbols_of(token, token));
    }
    if (text_of(token).empty()) continue;
    sorted_.push_back(token);
    lengths[token] = plain_length(text_of(token));
    most_bytes_ = std::max(most_bytes_, text_of(token).size());
    for (int most = lengths[token]; most < kNotPlain; ++most) set_token(plain_[most], token, true);
  }
  any_token_ = SymbolSet(std::move(usable));
  build_trie(lengths);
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

/// The plain tokens and the others each get a trie, so that a walk passes over the first at once.
void Vocabulary::build_trie(const std::vector<std::uint8_t>& lengths) {
  const auto is_plain = [&](TokenId token) { return lengths[token] != kNotPlain; };
  std::ranges::sort(sorted_, {},
                    [&](TokenId token) { return std::tuple(is_plain(token), text_of(token)); });
  std::vector<std::uint32_t> path;
  const auto climb_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie_[path.back()].end = trie_.size();
  };
  for (std::uint32_t place = 0; place < sorted_.size(); ++place) {
    const TokenId token = sorted_[place];
    const std::string_view text = text_of(token);
    const bool has_kin = place > 0 && is_plain(sorted_[place - 1]) == is_plain(token);
    const std::string_view before = has_kin ? text_of(sorted_[place - 1]) : "";
    climb_to(std::ranges::mismatch(text, before).in1 - text.begin());
    while (path.size() < text.size()) {
      const auto depth = static_cast<std::uint32_t>(path.size());
      path.push_back(trie_.size());
      trie_.push_back(
          {.first_token = place, .depth = depth, .byte = static_cast<std::uint8_t>(text[depth])});
    }
    for (const std::uint32_t node : path) {
      trie_[node].longest = std::max(trie_[node].longest, lengths[token]);
    }
  }
  climb_to(0);
  trie_.push_back({.first_token = static_cast<std::uint32_t>(sorted_.size())});
}

}  // namespace sailfin::grammar
