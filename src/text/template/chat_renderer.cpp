#include "text/template/chat_renderer.h"

#include <algorithm>
#include <bit>
#include <future>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "text/template/builtins.h"
#include "text/template/interpreter.h"
#include "text/template/json_value.h"
#include "text/template/marked_chat.h"
#include "text/template/message_values.h"
#include "text/template/parser.h"
#include "text/template/typescript_tools.h"
#include "text/template/unicode.h"

namespace sailfin {
namespace {

// To continue a message, transformers appends this to it and cuts the prompt where it lands. What
// becomes of the space shows whether the template trims messages.
constexpr std::string_view kContinuationMark = "CONTINUE_FINAL_MESSAGE_TAG ";

/// Starting one takes as long as some twenty messages do.
constexpr std::size_t kMessagesWorthAThread = 128;

/// An error may quote any amount of the request.
std::string_view shortened(std::string_view reason) {
  constexpr std::size_t kMaxCharacters = 1000;
  return reason.substr(0, jinja::byte_offset(reason, kMaxCharacters));
}

[[noreturn]] void reject_failure(const Error& error) {
  reject("messages", "the chat template fails on these messages at {}", shortened(error.what()));
}

std::string cut_at_continuation_mark(std::string_view prompt, std::string_view content) {
  const std::size_t mark = prompt.rfind(jinja::strip(kContinuationMark));
  if (mark == std::string_view::npos ||
      jinja::search(prompt, jinja::strip(content)) == std::string_view::npos) {
    reject("continue_final_message",
           "the final message cannot be continued, because the chat template changes or drops it");
  }
  const std::string_view kept = prompt.substr(0, mark);
  const bool keeps_spaces = prompt.substr(mark).starts_with(kContinuationMark);
  return std::string(keeps_spaces ? kept : jinja::strip(kept, jinja::Side::kRight));
}

/// A question, and then a call and its result, which have all that any template asks for.
Chat sample_chat(bool has_call) {
  Chat chat = {.messages = {{.role = "user", .content = "Question"}}};
  if (!has_call) return chat;
  const ToolCall call = {.id = "abcdefghi", .name = "f", .arguments = R"({"key": 1})"};
  chat.messages.push_back({.role = "assistant", .calls = {call}});
  chat.messages.push_back({.role = "tool", .content = "Result", .call_id = call.id, .name = "f"});
  chat.tools = Json::parse(R"([{"type": "function", "function": {"name": "f", "description": "F",
    "parameters": {"type": "object", "required": ["key"],
                   "properties": {"key": {"type": "string", "description": "Key"}}}}}])");
  return chat;
}

}  // namespace

/// What stays the same while one request is tried in several forms.
class ChatRenderer::Attempt {
 public:
  const jinja::Block& program;
  MessageShape shape;
  const jinja::Dict& variables;
  bool continues = false;
  std::size_t max_steps = jinja::kMaxSteps;

  /// Throws RequestError, or OverLimit, after which no other form is worth its cost.
  std::string render(const Chat& given, Repairs repairs) const {
    if (!continues && repairs == 0) return run(given);
    if (continues && has_images(given.messages.back())) {
      reject("continue_final_message", "a message that has an image cannot be continued");
    }
    Chat chat = given;
    if (continues) chat.messages.back().content += kContinuationMark;
    repair(chat, repairs);
    if (!continues) return run(chat);
    return cut_at_continuation_mark(run(chat), given.messages.back().content);
  }

  /// The fields that the prompt would lack. Nothing if the template refuses the chat.
  std::optional<std::vector<std::string>> dropped(const MarkedChat& marked, Repairs repairs) const
      try {
    return marked.missing_from(render(marked.chat(), repairs));
  } catch (const RequestError&) {
    return std::nullopt;
  }

  /// Starts from all, and does without each that it can, the most severe first.
  Repairs needed_repairs(const MarkedChat& marked) const {
    Repairs repairs = all_repairs();
    const auto those_at_work = [&] {
      Chat chat = marked.chat();
      return repair(chat, repairs);
    };
    Repairs at_work = those_at_work();
    for (Repairs bit = std::bit_floor(repairs); bit != 0; bit >>= 1) {
      const bool is_idle = (at_work & bit) == 0;
      if (!is_idle && !is_whole(dropped(marked, repairs & ~bit))) continue;
      repairs &= ~bit;
      if (!is_idle) at_work = those_at_work();
    }
    return repairs;
  }

  static bool is_whole(const std::optional<std::vector<std::string>>& dropped) {
    return dropped && dropped->empty();
  }

 private:
  std::string run(const Chat& chat) const try {
    jinja::Dict all;
    all.update(variables);
    all.set("messages", write_messages(chat.messages, shape));
    all.set("tools", jinja::to_value(chat.tools));
    if (shape.takes_typescript) set_typescript_tools(chat.tools, all);
    all.set("documents", jinja::to_value(chat.documents));
    return jinja::render(program, all, max_steps);
  } catch (const jinja::OverLimit&) {
    throw;
  } catch (const jinja::Refusal& refusal) {
    reject("messages", "the chat template refuses these messages: {}", shortened(refusal.what()));
  } catch (const Error& error) {
    reject_failure(error);
  }
};

ChatRenderer::ChatRenderer(std::string_view source, const jinja::Dict& defaults)
    : program_(jinja::parse(source)),
      // Many templates print any role, though their models never saw it.
      knows_developer_(source.find("'developer'") != std::string_view::npos ||
                       source.find(R"("developer")") != std::string_view::npos),
      tags_calls_(source.find("</tool_call>") != std::string_view::npos) {
  try {
    learn_shape(defaults);
  } catch (const jinja::OverLimit& error) {
    log_warning("The chat template fails on a short chat at {}", error.what());
  }
  shape_.takes_typescript = source.find(kTypeScriptVariable) != std::string_view::npos;
}

void ChatRenderer::learn_shape(const jinja::Dict& defaults) {
  constexpr std::size_t kSteps = 1'000'000;
  jinja::Dict variables;
  variables.update(defaults);
  variables.set("add_generation_prompt", jinja::Value(true));
  const auto shown = [&](const MarkedChat& marked, const MessageShape& shape) -> std::size_t {
    const auto dropped = Attempt{program_, shape, variables, false, kSteps}.dropped(marked, 0);
    return dropped ? marked.mark_count() - dropped->size() : 0;
  };

  const MarkedChat question(sample_chat(/*has_call=*/false));
  shape_.content_as_parts =
      shown(question, {}) == 0 && shown(question, {.content_as_parts = true}) > 0;
  const MarkedChat call(sample_chat(/*has_call=*/true));
  std::size_t most = shown(call, shape_);
  for (const auto& [as_text, as_null] : {std::pair(true, false), {false, true}, {true, true}}) {
    const MessageShape shape = {shape_.content_as_parts, as_text, as_null};
    if (const std::size_t count = shown(call, shape); count > most) {
      most = count;
      shape_ = shape;
    }
  }
}

MessageShape ChatRenderer::shape_for(const Chat& chat, const jinja::Dict& variables) const {
  if (std::ranges::none_of(chat.messages, has_images)) return shape_;
  MessageShape shape = shape_;
  shape.takes_user_images = shape.takes_tool_images = true;
  const auto shows_image = [&](Chat sample) {
    sample.messages.back().content += kImageMark;
    try {
      const std::string prompt = Attempt{program_, shape, variables}.render(sample, 0);
      return prompt.find(chat.image_placeholder) != std::string::npos;
    } catch (const RequestError&) {
      return false;
    }
  };
  const bool shows_users = shows_image(sample_chat(/*has_call=*/false));
  shape.takes_tool_images = shows_image(sample_chat(/*has_call=*/true));
  shape.takes_user_images = shows_users;
  return shape;
}

std::string ChatRenderer::render(Chat chat, const jinja::Dict& variables, bool continues) const
    try {
  const std::string placeholder = chat.image_placeholder;
  Attempt attempt = {program_, shape_for(chat, variables), variables, continues};
  attempt.shape.image_placeholder = placeholder;
  chat.tags_calls = tags_calls_;
  Chat unmarked = chat;
  if (!knows_developer_) turn_developer_into_system(chat);
  // Most chats need no repair, so a long one is rendered while its marks are being judged.
  const std::launch policy = chat.messages.size() >= kMessagesWorthAThread
                                 ? std::launch::async | std::launch::deferred
                                 : std::launch::deferred;
  std::future<std::string> as_sent = std::async(policy, [&] { return attempt.render(chat, 0); });
  MarkedChat marked(std::move(unmarked));
  if (!knows_developer_) turn_developer_into_system(marked.chat());

  auto dropped = attempt.dropped(marked, 0);
  if (Attempt::is_whole(dropped)) return as_sent.get();
  auto still_dropped = attempt.dropped(marked, all_repairs());
  if (Attempt::is_whole(still_dropped)) return attempt.render(chat, attempt.needed_repairs(marked));

  // If the template refuses the chat as it was sent, its own words say why.
  std::string prompt = as_sent.get();
  if (still_dropped) dropped = std::move(still_dropped);
  // Nothing is to be judged if it refuses only the marks, or prints not even a lone question.
  const auto of_question =
      Attempt{program_, shape_, variables}.dropped(MarkedChat(sample_chat(/*has_call=*/false)), 0);
  if (!dropped || (of_question && !of_question->empty())) return prompt;
  reject(dropped->front(),
         "the chat template leaves {} out of the prompt, so the model would never see it; check "
         "its role, or leave it out",
         dropped->front());
} catch (const jinja::OverLimit& error) {
  reject_failure(error);
}

}  // namespace sailfin
