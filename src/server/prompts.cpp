#include "server/prompts.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "server/json_text.h"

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
      reject(field,
             "the prompt has {} bytes and over {} tokens, but the maximum context length is {}, "
             "reply included; shorten the prompt",
             bytes, 2 * context, context);
    }
  }
}

bool is_truncated(const Fields& fields) { return fields.find("truncate_prompt_tokens") != nullptr; }

Prompt read_prompt(const Json& value, const Fields& fields, bool add_special_tokens,
                   const Engine& engine) {
  if (value.is_array()) return {.tokens = to_token_ids(value, "prompt")};
  if (!value.is_string()) reject_type("prompt", "a string, token ids or an array of either", value);
  const auto& text = value.get_ref<const std::string&>();
  if (!is_truncated(fields)) refuse_if_far_too_long(text, "prompt", engine);
  return {.tokens = engine.tokenize(text, add_special_tokens), .text = text};
}

/// As in vLLM, it also sets the switch of templates that know no degrees.
void add_reasoning_effort(const Fields& fields, Json& variables) {
  constexpr auto kEfforts =
      std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  const std::optional<std::string> effort = fields.text("reasoning_effort");
  if (!effort) return;
  if (std::ranges::count(kEfforts, *effort) == 0) {
    reject("reasoning_effort", "reasoning_effort must be one of {}", fmt::join(kEfforts, ", "));
  }
  variables["reasoning_effort"] = *effort;
  if (!variables.contains("enable_thinking")) variables["enable_thinking"] = *effort != "none";
}

Conversation read_conversation(const Fields& fields) {
  const Json& messages = fields.required("messages");
  if (!messages.is_array() || messages.empty()) {
    reject_type("messages", "an array of one or more messages", messages);
  }
  const Json* given = fields.object("chat_template_kwargs");
  Json variables = given != nullptr ? *given : Json::object();
  if (const Json* tools = fields.find("tools"); tools != nullptr && *tools != Json::array()) {
    variables["tools"] = *tools;
  }
  if (const Json* documents = fields.find("documents")) variables["documents"] = *documents;
  add_reasoning_effort(fields, variables);
  const bool continues = fields.boolean("continue_final_message").value_or(false);
  const bool opens_turn = fields.boolean("add_generation_prompt").value_or(!continues);
  if (continues && opens_turn) {
    reject("continue_final_message",
           "continue_final_message and add_generation_prompt cannot both be true");
  }
  return {.messages = to_text(messages),
          .variables = to_text(variables),
          .add_generation_prompt = opens_turn,
          .continue_final_message = continues};
}

/// Text parts are joined by line breaks, as they are for the template.
std::string content_text(const Fields& message) {
  const Json* content = message.find("content");
  if (content == nullptr) return {};
  if (content->is_string()) return content->get<std::string>();
  std::string joined;
  for (const Json& part : *content) {
    if (!joined.empty()) joined += '\n';
    joined += Fields(part, "messages.content.").text("text").value_or("");
  }
  return joined;
}

}  // namespace

bool is_batch(const Json& prompt) {
  return prompt.is_array() && !prompt.empty() && !prompt.front().is_number();
}

std::int64_t count_prompts(const Fields& fields) {
  const Json& value = fields.required("prompt");
  return is_batch(value) ? std::ssize(value) : 1;
}

std::vector<Prompt> read_prompts(const Fields& fields, const Engine& engine) {
  const Json& value = fields.required("prompt");
  const bool add_special_tokens = fields.boolean("add_special_tokens").value_or(true);
  if (!is_batch(value)) return {read_prompt(value, fields, add_special_tokens, engine)};
  std::vector<Prompt> prompts;
  for (const Json& item : value)
    prompts.push_back(read_prompt(item, fields, add_special_tokens, engine));
  return prompts;
}

ChatPrompt read_chat_prompt(const Fields& fields, const Engine& engine, TextLength length) {
  const Conversation conversation = read_conversation(fields);
  // The template writes the special tokens that it wants.
  const bool add_special_tokens = fields.boolean("add_special_tokens").value_or(false);
  ChatPrompt prompt{.text = engine.apply_chat_template(conversation)};
  if (length == TextLength::kMustFit && !is_truncated(fields)) {
    refuse_if_far_too_long(prompt.text, "messages", engine);
  }
  prompt.tokens = engine.tokenize(prompt.text, add_special_tokens);

  const Fields last(fields.required("messages").back(), "messages.");
  const std::string last_role = last.text("role").value_or("");
  prompt.role = conversation.add_generation_prompt ? "assistant" : last_role;
  if (prompt.role == last_role) prompt.text_so_far = content_text(last);
  return prompt;
}

}  // namespace sailfin
