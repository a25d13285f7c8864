#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/request.h"
#include "text/grammar/automaton/symbols.h"
#include "text/grammar/automaton/token_trie.h"
#include "text/grammar/token_mask.h"

namespace sailfin::grammar {

/// A model's tokens, laid out to be walked through an automaton.
///
/// Most tokens are plain: whole characters that a JSON string holds as they are. Where any so many
/// of those may follow, such tokens are allowed from a table, and only the few others are walked.
class Vocabulary {
 public:
  static constexpr int kMostPlainCharacters = 32;
  /// Going through so many counts as one step of work.
  static constexpr int kTokensPerStep = 32;

  struct Token {
    std::string text;
    /// The reply's text leaves it out, so it can be asked for only as a token.
    bool is_hidden = false;
    bool ends_reply = false;
  };

  explicit Vocabulary(std::vector<Token> tokens);

  static const SymbolSet& plain_characters();

  int size() const { return static_cast<int>(tokens_.size()); }
  /// Empty if it is hidden.
  std::string_view text_of(TokenId token) const;
  /// Throws Error if no token is spelled so.
  SymbolSet named(std::string_view text) const;
  /// Throws Error if one is beyond the vocabulary.
  SymbolRange numbered(std::int64_t first, std::int64_t last) const;
  /// All that have text and do not end the reply.
  const SymbolSet& any_token() const { return any_token_; }

  /// All tokens. The rank of a plain one is its count of characters, and others rank above those.
  const TokenTrie& trie() const { return trie_; }
  /// What is left of the tokens that are not plain, but begin with just so many plain characters,
  /// or at the limit with more.
  const TokenTrie& rests_after(int characters) const { return rests_[characters]; }
  std::size_t most_bytes() const { return most_bytes_; }
  /// The plain tokens of up to so many characters.
  const TokenMask& plain_tokens(int characters) const { return plain_[characters]; }

 private:
  std::vector<Token> tokens_;
  SymbolSet any_token_;
  TokenTrie trie_;
  std::array<TokenTrie, kMostPlainCharacters + 1> rests_;
  std::size_t most_bytes_ = 0;
  std::vector<TokenMask> plain_;
};

}  // namespace sailfin::grammar
