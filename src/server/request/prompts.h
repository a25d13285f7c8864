#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/prompt_tokens.h"
#include "core/range.h"
#include "sailfin/engine.h"
#include "server/request/fields.h"

namespace sailfin {

struct Prompt {
  std::vector<TokenId> tokens;
  /// Unset if the client sent ids, or if it was truncated.
  std::optional<std::string> text;
  /// The tokens that an echo shows: of a truncated text, not those that the tokenizer added.
  Range shown = {0, std::ssize(tokens)};
};

/// Whether this is an array of prompts, and not one prompt's ids.
bool is_batch(const Json& prompt);

/// How many read_prompts would return: at least one.
std::int64_t count_prompts(const JsonField& fields);

/// Reads `prompt`: a text, token ids, or an array of either. Throws RequestError.
std::vector<Prompt> read_prompts(const JsonField& fields, const Tokenizing& how,
                                 const Engine& engine);

/// The most tokens that a prompt may have beside a reply of `max_tokens`.
std::int64_t room_for_prompt(std::optional<std::int64_t> max_tokens, const Engine& engine);

/// Reads `add_special_tokens`, the cache salt and the fields that truncate a prompt. Throws
/// RequestError.
Tokenizing read_tokenizing(const JsonField& fields, const Tokenizing& defaults,
                           std::optional<std::int64_t> max_tokens, const Engine& engine);

}  // namespace sailfin
