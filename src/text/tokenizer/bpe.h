#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/flat_map.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace sailfin::tokenizing {

/// Byte-pair encoding: a word starts as characters, and neighbours merge in the order of the rules.
class Bpe {
 public:
  struct Merge {
    TokenId left = 0;
    TokenId right = 0;
    TokenId merged = 0;
  };

  struct Options {
    /// Stands for a character that the vocabulary lacks. Without it, the character is dropped.
    std::optional<std::string> unk_token;
    /// A run of such characters gets one token.
    bool fuse_unk = false;
    /// Such a character is spelled with byte tokens, if the vocabulary has them.
    bool byte_fallback = false;
    /// A word that is in the vocabulary is one token, whatever the merges say.
    bool ignore_merges = false;
    /// As in tiktoken, a rule's rank is the id that it makes, and not its place in the list.
    bool ranks_by_result = false;
  };

  Bpe(Vocabulary vocabulary, std::span<const Merge> merges, Options options);

  /// Appends the tokens of `words`. A word of n characters takes O(n log n).
  void encode(std::span<const Word> words, std::vector<TokenId>& tokens) const;
  /// Whether a word's tokens are always those of its two sides of the seam.
  bool parts_at(const Seam& seam) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Rule {
    std::int32_t rank = 0;
    TokenId merged = 0;
  };
  class Merger;

  void note_merged_pairs(std::span<const Merge> merges);
  void append_characters(std::string_view word, std::vector<TokenId>& tokens) const;
  bool append_bytes(std::string_view character, std::vector<TokenId>& tokens) const;
  TokenId unknown_token() const;

  Vocabulary vocabulary_;
  Options options_;
  FlatMap<std::uint64_t, Rule> rules_;
  std::array<std::optional<TokenId>, kByteValues> byte_tokens_;
  /// The tokens of the first code points, which spell all of a byte-level vocabulary.
  std::vector<std::optional<TokenId>> character_tokens_;
  /// By a hash of two characters: whether a rule may join a token that ends with one to a token
  /// that starts with the other. Empty if that is not known.
  std::vector<bool> may_merge_;
};

}  // namespace sailfin::tokenizing
