#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece_trie.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace sailfin::tokenizing {

/// BERT's model: a word is cut, from its start, into the longest tokens that fit.
class WordPiece {
 public:
  struct Options {
    /// Stands for a whole word that cannot be cut so, or that is too long.
    TokenId unknown = 0;
    /// What the spelling of a token starts with if it continues a word.
    std::string_view prefix;
    std::size_t most_characters = 0;
  };

  WordPiece(Vocabulary vocabulary, const Options& options);

  // As in Bpe.
  void encode(std::span<const Word> words, std::vector<TokenId>& tokens) const;
  static bool parts_at(const Seam& /*seam*/) { return false; }
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  bool append_pieces(std::string_view word, std::vector<TokenId>& tokens) const;

  Vocabulary vocabulary_;
  TokenId unknown_;
  std::size_t most_characters_;
  PieceTrie trie_;
  /// The prefix's node, unless no token has it.
  std::optional<PieceTrie::Node> continuation_;
};

}  // namespace sailfin::tokenizing
