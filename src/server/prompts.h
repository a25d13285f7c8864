#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sailfin/engine.h"
#include "server/fields.h"

namespace sailfin {

struct Prompt {
  std::vector<TokenId> tokens;
  /// Unset if the client sent ids.
  std::optional<std::string> text;
};

struct ChatPrompt {
  std::string text;
  std::vector<TokenId> tokens;
  /// Who speaks next.
  std::string role;
  /// The last message's text, if it has that role too.
  std::string text_so_far;
};

/// Whether this is an array of prompts, and not one prompt's ids.
bool is_batch(const Json& prompt);

/// How many read_prompts would return: at least one.
std::int64_t count_prompts(const Fields& fields);

/// Reads `prompt`: a text, token ids, or an array of either. Throws RequestError.
std::vector<Prompt> read_prompts(const Fields& fields, const Engine& engine);

/// Whether a text is tokenized however long it is, or only if it may fit in the context.
enum class TextLength { kAny, kMustFit };

/// Renders `messages` with the chat template. Throws RequestError.
ChatPrompt read_chat_prompt(const Fields& fields, const Engine& engine,
                            TextLength length = TextLength::kMustFit);

}  // namespace sailfin
