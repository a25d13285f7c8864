#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sailfin/engine.h"

namespace sailfin {

/// How a prompt becomes tokens.
struct Tokenizing {
  bool add_special_tokens = true;
  /// A longer prompt is truncated.
  std::optional<std::int64_t> most_tokens;
  bool truncates_end = false;
  /// Its tokens are remembered under this, for prompts that repeat parts of it.
  std::string cache_salt;
};

struct PromptTokens {
  std::vector<TokenId> tokens;
  bool is_truncated = false;
  /// If it is truncated: how many at each end the tokenizer added to the text's own.
  std::int64_t added_before = 0;
  std::int64_t added_after = 0;
};

/// Truncation spares the special tokens that the tokenizer adds, if there is room for them. Throws
/// RequestError for `field`, without reading it all, if the text is far too long for the context.
PromptTokens tokenize_prompt(std::string_view text, const Tokenizing& how, const char* field,
                             const Engine& engine);

/// For a prompt that came as ids.
PromptTokens truncate_prompt(std::vector<TokenId> tokens, const Tokenizing& how);

}  // namespace sailfin
