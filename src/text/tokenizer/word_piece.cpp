#include "text/tokenizer/word_piece.h"

#include <algorithm>
#include <utility>

namespace sailfin::tokenizing {

WordPiece::WordPiece(Vocabulary vocabulary, const Options& options)
    : vocabulary_(std::move(vocabulary)),
      unknown_(options.unknown),
      most_characters_(options.most_characters),
      trie_(vocabulary_),
      continuation_(trie_.walk(PieceTrie::kRoot, options.prefix, [](TokenId, std::size_t) {})) {}

void WordPiece::encode(std::span<const Word> words, std::vector<TokenId>& tokens) const {
  for (const Word& word : words) {
    const std::size_t before = tokens.size();
    if (append_pieces(word.text, tokens)) continue;
    tokens.resize(before);
    tokens.push_back(unknown_);
  }
}

bool WordPiece::append_pieces(std::string_view word, std::vector<TokenId>& tokens) const {
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  if (std::cmp_greater(std::ranges::count_if(word, starts_character), most_characters_))
    return false;
  for (std::optional start = PieceTrie::kRoot; !word.empty(); start = continuation_) {
    if (!start) return false;
    std::pair<TokenId, std::size_t> longest;
    trie_.walk(*start, word, [&](TokenId token, std::size_t bytes) { longest = {token, bytes}; });
    if (longest.second == 0) return false;
    tokens.push_back(longest.first);
    word.remove_prefix(longest.second);
  }
  return true;
}

}  // namespace sailfin::tokenizing
