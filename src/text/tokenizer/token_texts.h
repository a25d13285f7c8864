#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

namespace sailfin::tokenizing {

/// A decoder of tokenizer.json, in a form that can be applied to one token at a time.
struct DecoderRules {
  enum class Bytes { kNone, kByteLevel, kByteFallback };

  /// Applied to each token's spelling, in order.
  std::vector<Normalizer> rewrites;
  /// Takes the place of `rewrites` for the first token of a text, where that differs.
  std::optional<std::vector<Normalizer>> first_rewrites;
  /// How the rewritten spelling stands for raw bytes.
  Bytes bytes = Bytes::kNone;
  /// Whether an added token that the vocabulary lacks stands for its own text, whatever `bytes` is.
  bool are_added_tokens_text = false;
  /// The text loses up to this many spaces from its start.
  std::size_t stripped_spaces = 0;
};

/// What each id decodes to, worked out at load.
class TokenTexts {
 public:
  struct Text {
    std::string bytes;
    std::string spelling;
    bool exists = false;
    bool special = false;
  };

  TokenTexts(const Vocabulary& vocabulary, std::span<const AddedToken> added, DecoderRules rules);

  /// Takes any id.
  const Text& find(TokenId token) const;
  /// The bytes of a token that exists, when it is the first of a text.
  std::string_view first_bytes(TokenId token) const;

  const DecoderRules& rules() const { return rules_; }

 private:
  void add(TokenId token, const std::string& spelling, bool special);
  std::string decode(std::string spelling, std::span<const Normalizer> rewrites) const;

  DecoderRules rules_;
  std::vector<Text> texts_;
  /// Empty unless the rules treat the first token differently.
  std::vector<std::string> first_bytes_;
  Text missing_;
};

}  // namespace sailfin::tokenizing
