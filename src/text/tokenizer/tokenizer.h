#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/request.h"

namespace sailfin {

class ChunkCache;

namespace tokenizing {
class TokenTexts;
}  // namespace tokenizing

struct TypedTokens {
  std::vector<TokenId> tokens;
  /// BERT's type of each token, or none if all are zero.
  std::vector<int> types;
};

/// A tokenizer.json, id for id with the `tokenizers` library. Safe to share between threads.
class Tokenizer {
 public:
  /// Reads a model's folder. Throws Error for a malformed or unsupported file.
  explicit Tokenizer(const std::filesystem::path& folder);
  ~Tokenizer();

  /// Throws RequestError for text that is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;
  /// The same ids, but from `cache` for the chunks of the text that it has seen under this salt.
  /// The cache may serve no other tokenizer.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens, ChunkCache& cache,
                              std::string_view salt) const;
  // These put what the post-processor adds around the ids of a text, or of a pair. The second
  // throws RequestError if the file has no way to.
  TypedTokens frame(std::span<const TokenId> text, bool add_special_tokens) const;
  TypedTokens frame(std::span<const TokenId> first, std::span<const TokenId> second,
                    bool add_special_tokens) const;
  /// Always valid UTF-8. An id that the tokenizer lacks decodes to nothing.
  std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const;
  /// A token's bytes in the middle of a text; empty for an id that the tokenizer lacks.
  std::string_view token_bytes(TokenId token) const;
  /// As tokenizer.json has it; empty for an id that the tokenizer lacks.
  std::string_view token_spelling(TokenId token) const;
  std::optional<TokenId> find_token(std::string_view spelling) const;
  /// The ids that tokenizer_config.json names as the end of a text.
  std::vector<TokenId> eos_tokens() const;

 private:
  friend class StreamDecoder;
  struct Parts;

  const tokenizing::TokenTexts& texts() const;

  std::unique_ptr<const Parts> parts_;
};

}  // namespace sailfin
