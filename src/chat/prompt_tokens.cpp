#include "chat/prompt_tokens.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "engine/request/validation.h"

namespace sailfin {
namespace {

/// Counts tokens piece by piece, so that the work depends on the context and not on the text.
/// A text that is merely too long passes, and the Engine refuses it with its exact length.
void refuse_if_far_too_long(std::string_view text, const char* field, const Engine& engine) {
  constexpr std::size_t kPieceBytes = 64 << 10;
  // Few texts have more, so one that fits is seldom tokenized twice.
  constexpr std::int64_t kBytesPerToken = 8;
  // More than a cut adds to the count.
  constexpr std::int64_t kTokensPerCut = 32;
  const std::int64_t context = engine.info().max_model_len;
  const std::int64_t bytes = std::ssize(text);
  if (bytes <= kBytesPerToken * context) return;
  for (std::int64_t tokens = 0; text.size() > kPieceBytes;) {
    std::size_t cut = kPieceBytes;
    while (cut < text.size() && (text[cut] & 0xC0) == 0x80) ++cut;  // Within a character.
    tokens += std::ssize(engine.tokenize(text.substr(0, cut), false)) - kTokensPerCut;
    text.remove_prefix(cut);
    if (tokens > 2 * context) {
      reject_long_prompt(field, fmt::format("over {}", 2 * context), context, context);
    }
  }
}

/// How many special tokens the tokenizer adds before any text, and how many after it.
std::pair<std::int64_t, std::int64_t> count_added_tokens(const Engine& engine) {
  const std::vector<TokenId> framed = engine.tokenize("a", /*add_special_tokens=*/true);
  const auto text = std::ranges::search(framed, engine.tokenize("a", /*add_special_tokens=*/false));
  return {text.begin() - framed.begin(), framed.end() - text.end()};
}

PromptTokens truncate_between(std::vector<TokenId> tokens, const Tokenizing& how,
                              std::int64_t before, std::int64_t after) {
  const std::int64_t excess = std::ssize(tokens) - how.most_tokens.value_or(tokens.size());
  if (excess <= 0) return {.tokens = std::move(tokens)};
  if (before + after > how.most_tokens) before = after = 0;
  const auto first = how.truncates_end ? tokens.end() - after - excess : tokens.begin() + before;
  tokens.erase(first, first + excess);
  return {.tokens = std::move(tokens),
          .is_truncated = true,
          .added_before = before,
          .added_after = after};
}

}  // namespace

PromptTokens tokenize_prompt(std::string_view text, const Tokenizing& how, const char* field,
                             const Engine& engine) {
  if (!how.most_tokens) refuse_if_far_too_long(text, field, engine);
  std::vector<TokenId> tokens = engine.tokenize(text, how.add_special_tokens, how.cache_salt);
  if (!how.most_tokens || !how.add_special_tokens) return truncate_prompt(std::move(tokens), how);
  const auto [before, after] = count_added_tokens(engine);
  return truncate_between(std::move(tokens), how, before, after);
}

PromptTokens truncate_prompt(std::vector<TokenId> tokens, const Tokenizing& how) {
  return truncate_between(std::move(tokens), how, 0, 0);
}

}  // namespace sailfin
