#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece_trie.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace sailfin::tokenizing {

/// SentencePiece's unigram model: a word is cut into the tokens whose scores have the highest sum.
class Unigram {
 public:
  struct Options {
    /// Stands for a run of characters that the vocabulary lacks. Without it, they are an error.
    std::optional<TokenId> unknown;
    /// Such a run is spelled with byte tokens, if the vocabulary has them.
    bool byte_fallback = false;
  };

  /// Ids count from zero, and each has a finite score. There is at least one.
  Unigram(Vocabulary vocabulary, std::vector<double> scores, const Options& options);

  // As in Bpe.
  void encode(std::span<const Word> words, std::vector<TokenId>& tokens) const;
  static bool parts_at(const Seam& /*seam*/) { return false; }
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Ending;

  void find_best_endings(std::string_view word, std::vector<Ending>& endings) const;
  void append_unknown(std::string_view run, std::vector<TokenId>& tokens) const;

  Vocabulary vocabulary_;
  std::vector<double> scores_;
  Options options_;
  double unknown_score_;
  PieceTrie trie_;
};

}  // namespace sailfin::tokenizing
