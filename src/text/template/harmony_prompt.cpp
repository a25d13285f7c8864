#include "text/template/harmony_prompt.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/json_text.h"
#include "text/reply/channel_splitter.h"

namespace sailfin {
namespace {

using namespace harmony;

bool is_instruction(const Message& message) {
  return message.role == "system" || message.role == "developer";
}

bool is_final(const Message& message) {
  return message.role == "assistant" && message.calls.empty();
}

const Json* other_field(const Message& message, const char* key) {
  const bool has_it = message.other_fields && message.other_fields->contains(key);
  return has_it ? &message.other_fields->at(key) : nullptr;
}

std::string_view reasoning_of(const Message& message) {
  if (message.reasoning) return *message.reasoning;
  // The template's own name for it.
  const Json* thinking = other_field(message, "thinking");
  if (thinking == nullptr || !thinking->is_string()) return {};
  return thinking->get_ref<const std::string&>();
}

class Dialogue {
 public:
  explicit Dialogue(std::string opening) : prompt_(std::move(opening)) {}

  /// Returns false for an unknown role.
  bool add(const Message& message, bool keeps_reasoning) {
    if (message.role == "assistant") {
      add_turn(message, keeps_reasoning);
    } else if (message.role == "tool") {
      add_result(message);
    } else if (message.role == "user") {
      write(message.name.empty() ? "user" : "user:" + message.name, message.content);
    } else if (is_instruction(message)) {
      write("developer", "# Instructions\n\n" + message.content);
    } else {
      return false;
    }
    return true;
  }

  std::string take() { return std::move(prompt_); }

 private:
  void write(std::string_view header, std::string_view body, std::string_view end = kEnd) {
    prompt_.append(kStart).append(header).append(kMessage).append(body).append(end);
  }

  void add_turn(const Message& turn, bool keeps_reasoning) {
    const std::string_view reasoning = reasoning_of(turn);
    if (keeps_reasoning && !reasoning.empty()) write("assistant<|channel|>analysis", reasoning);
    if (turn.calls.empty()) return write("assistant<|channel|>final", turn.content);
    if (!turn.content.empty()) write("assistant<|channel|>commentary", turn.content);
    unanswered_.clear();
    for (const ToolCall& call : turn.calls) {
      write(fmt::format("assistant to=functions.{}<|channel|>commentary <|constrain|>json",
                        call.name),
            call.arguments.empty() ? "{}" : std::string_view(call.arguments), kCall);
      unanswered_.emplace(call.id, call.name);
    }
  }

  void add_result(const Message& result) {
    std::string_view name = result.name;
    auto call = unanswered_.lower_bound(result.call_id);
    const bool has_its_id = call != unanswered_.end() && call->first == result.call_id;
    if (!has_its_id) call = name.empty() ? unanswered_.begin() : unanswered_.end();
    if (call != unanswered_.end()) name = unanswered_.extract(call).mapped();
    // A client may have cut the history short.
    if (name.empty()) return write("user", "The result of the call:\n" + result.content);
    write(fmt::format("functions.{} to=assistant<|channel|>commentary", name), result.content);
  }

  std::string prompt_;
  /// The names of the last turn's calls, by their ids.
  std::multimap<std::string_view, std::string_view> unanswered_;
};

/// Beside `enum` or `oneOf`, the template fails on a default that is no string.
void spell_defaults(Json& tool) {
  static const Json::json_pointer kProperties("/function/parameters/properties");
  if (!tool.contains(kProperties)) return;
  for (Json& property : tool[kProperties]) {
    if (!property.contains("default") || property["default"].is_string()) continue;
    if (property.contains("enum") || property.contains("oneOf")) {
      property["default"] = to_text(property["default"]);
    }
  }
}

std::string write_opening(std::span<const Message> instructions, Json variables,
                          const RenderTemplate& render) {
  if (variables.contains("tools")) std::ranges::for_each(variables["tools"], spell_defaults);
  Message joined = {.role = "system"};
  for (const Message& message : instructions) {
    joined.content += (joined.content.empty() ? "" : "\n\n") + message.content;
  }
  const std::string end_of_template = fmt::format("{}\n\n{}", joined.content, kEnd);
  std::string opening = render(ParsedConversation{.messages = {std::move(joined)},
                                                  .variables = std::move(variables),
                                                  .add_generation_prompt = false});
  // The template leaves room for tools even if there are none.
  if (opening.ends_with(end_of_template)) opening.erase(opening.size() - kEnd.size() - 2, 2);
  return opening;
}

}  // namespace

bool writes_harmony(const RenderTemplate& render) try {
  return render(parse_conversation(conversation_with_a_call()))
             .find("<|start|>assistant to=functions.probe") != std::string::npos;
} catch (const RequestError&) {
  return false;
}

std::string write_harmony_prompt(ParsedConversation conversation, const RenderTemplate& render) {
  const std::vector<Message>& messages = conversation.messages;
  const bool continues = conversation.continue_final_message;
  check_ending(conversation);
  if (continues && !messages.back().calls.empty()) {
    reject("continue_final_message", "a final message with tool calls cannot be continued");
  }
  const auto first =
      std::find_if_not(messages.begin(), messages.end() - (continues ? 1 : 0), is_instruction);
  Dialogue dialogue(
      write_opening({messages.begin(), first}, std::move(conversation.variables), render));
  // Reasoning is kept until an answer has followed it.
  const auto unanswered =
      std::find_if(messages.rbegin() + (continues ? 1 : 0), messages.rend(), is_final).base();
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    const auto field = [&] { return fmt::format("messages[{}]", message - messages.begin()); };
    if (other_field(*message, "tools") != nullptr) {
      reject(field(), "{} has tools of its own; give them in the request's tools", field());
    }
    if (message >= first && !dialogue.add(*message, message >= unanswered)) {
      reject(field(), "{} has the role '{:.40}'; use system, developer, user, assistant or tool",
             field(), message->role);
    }
  }
  std::string prompt = dialogue.take();
  if (continues) prompt.resize(prompt.size() - kEnd.size());
  if (conversation.add_generation_prompt) prompt += kAssistant;
  return prompt;
}

}  // namespace sailfin
