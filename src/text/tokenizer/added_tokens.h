#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/request.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/byte_trie.h"
#include "text/tokenizer/seam.h"

namespace sailfin::tokenizing {

/// A token that is found in the text before the rest is split and merged.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  /// Decoding may skip it.
  bool special = false;
  /// It is looked for after normalization.
  bool normalized = false;
  /// It does not match inside a word.
  bool single_word = false;
  /// It swallows the white space to its left, or to its right.
  bool lstrip = false;
  bool rstrip = false;
};

/// Cuts text at added tokens: the leftmost first, and the longest of those.
class AddedTokenSplitter {
 public:
  /// An added token, or else the text between two.
  struct Piece {
    std::optional<TokenId> token;
    std::string_view text;
  };

  /// Looks for those of `tokens` whose flag equals `normalized`.
  AddedTokenSplitter(std::span<const AddedToken> tokens, bool normalized);

  std::vector<Piece> split(std::string_view text) const;
  SeamFate follow(const Seam& seam) const;

 private:
  /// The first place from `place` on where a token may start, or the end.
  std::size_t next_candidate(std::string_view text, std::size_t place) const;
  const AddedToken* longest_at_start(std::string_view text) const;

  std::vector<AddedToken> tokens_;
  /// The bytes that tokens start with.
  std::string first_bytes_;
  std::array<bool, kByteValues> is_first_byte_{};
  ByteTrie trie_;
  /// For each node, the place in `tokens_` of the token that ends there.
  std::vector<std::optional<std::size_t>> endings_;
};

}  // namespace sailfin::tokenizing
