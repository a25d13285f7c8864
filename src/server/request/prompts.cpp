#include "server/request/prompts.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <span>
#include <utility>

#include "core/error.h"
#include "server/request/scheduling_params.h"

namespace sailfin {
namespace {

Prompt read_prompt(const Json& value, const Tokenizing& how, const Engine& engine) {
  const JsonField prompt(value, "prompt");
  if (prompt.is_array()) return {.tokens = truncate_prompt(read_token_ids(prompt), how).tokens};
  prompt.require(prompt.is_text(), "a string, token ids or an array of either");
  const std::string& text = prompt.text();
  PromptTokens read = tokenize_prompt(text, how, "prompt", engine);
  if (!read.is_truncated) return {.tokens = std::move(read.tokens), .text = text};
  const std::int64_t own = std::ssize(read.tokens) - read.added_before - read.added_after;
  return {.tokens = std::move(read.tokens), .shown = {read.added_before, own}};
}

std::optional<std::int64_t> read_most_tokens(const JsonField& fields,
                                             std::optional<std::int64_t> max_tokens,
                                             const Engine& engine) {
  constexpr const char* kField = "truncate_prompt_tokens";
  const std::optional<std::int64_t> kept = fields.integer(kField);
  if (!kept || *kept >= 1) return kept;
  if (*kept != -1) reject(kField, "{} must be -1 or at least 1, not {}", kField, *kept);
  return room_for_prompt(max_tokens, engine);
}

}  // namespace

std::int64_t room_for_prompt(std::optional<std::int64_t> max_tokens, const Engine& engine) {
  // A limit that leaves no room for any prompt is cut to fit, and must not empty this one.
  const std::int64_t context = engine.info().max_model_len;
  return std::max<std::int64_t>(context - (max_tokens < context ? max_tokens.value_or(1) : 1), 1);
}

bool is_batch(const Json& prompt) {
  return prompt.is_array() && !prompt.empty() && !prompt.front().is_number();
}

std::int64_t count_prompts(const JsonField& fields) {
  const Json& value = fields["prompt"].json();
  return is_batch(value) ? std::ssize(value) : 1;
}

std::vector<Prompt> read_prompts(const JsonField& fields, const Tokenizing& how,
                                 const Engine& engine) {
  const Json& value = fields["prompt"].json();
  const std::span<const Json> items =
      is_batch(value) ? std::span<const Json>(value.get_ref<const Json::array_t&>())
                      : std::span(&value, 1);
  std::vector<Prompt> prompts;
  for (const Json& item : items) prompts.push_back(read_prompt(item, how, engine));
  return prompts;
}

Tokenizing read_tokenizing(const JsonField& fields, const Tokenizing& defaults,
                           std::optional<std::int64_t> max_tokens, const Engine& engine) {
  const std::string side = fields.text("truncation_side").value_or("left");
  if (side != "left" && side != "right") {
    reject("truncation_side", "truncation_side must be left or right");
  }
  return {.add_special_tokens =
              fields.boolean("add_special_tokens").value_or(defaults.add_special_tokens),
          .most_tokens = read_most_tokens(fields, max_tokens, engine),
          .truncates_end = side == "right",
          .cache_salt = read_cache_salt(fields)};
}

}  // namespace sailfin
