#include "chat/chat_constraint.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "chat/syntax/structural_tags.h"
#include "core/error.h"

namespace sailfin {
namespace {

using Kind = Constraint::Kind;

CallRules rules_of(const ChatRequest& chat, const CallFormat& format) {
  const ToolChoice& choice = chat.tool_choice;
  CallRules rules = {.is_single = choice.name || !choice.allows_parallel_calls};
  for (const Tool& tool : chat.tools) {
    if (choice.name.value_or(tool.name) != tool.name) continue;
    if (find_tool(chat.tools, tool.name) != &tool) continue;
    if (Json(tool.name).dump().size() != tool.name.size() + 2) {
      reject("tools", "the name of a tool whose calls are constrained cannot need escapes in JSON");
    }
    if (tool.name.find_first_of(format.after_name) != std::string::npos) {
      reject("tools", "this model cannot call '{:.100}'; use letters, digits, _ and - in its name",
             tool.name);
    }
    rules.tools.push_back(
        {.tool = &tool,
         .follows_schema = tool.is_strict || choice.mode == ToolChoice::Mode::kRequired});
  }
  if (rules.tools.empty()) {
    reject("tool_choice", "tool_choice names the function '{:.100}', which is not in tools",
           choice.name.value_or(""));
  }
  return rules;
}

Json bare_format_of(const Constraint& answer) {
  if (answer.kind == Kind::kRegex) return tags::regex(answer.text);
  if (answer.kind == Kind::kGrammar) return {{"type", "grammar"}, {"grammar", answer.text}};
  return {{"type", "json_schema"}, {"json_schema", parse_field(answer.text, "constraint")}};
}

bool frames_answers(const ReplyFormat& reply) {
  return reply.reasoning != nullptr && reply.reasoning->answer != nullptr;
}

Json format_of(const Constraint& answer, const ReplyFormat& reply) {
  return frames_answers(reply) ? reply.reasoning->answer(bare_format_of(answer))
                               : bare_format_of(answer);
}

std::optional<Constraint> constraint_with_calls(const ChatRequest& chat, const ReplyFormat& reply) {
  const CallFormat& format = *reply.calls;
  if (chat.tool_choice.mode == ToolChoice::Mode::kRequired) {
    return structural_tag_of(format.calls(rules_of(chat, format)));
  }
  const std::optional<Constraint>& answer = chat.sampling.constraint;
  if (answer && excludes_calls(answer)) {
    return structural_tag_of(
        tags::one_of({format.calls(rules_of(chat, format)), format_of(*answer, reply)}));
  }
  if (std::ranges::none_of(chat.tools, &Tool::is_strict)) return answer;
  if (answer) {
    reject("tools",
           "a strict tool cannot be used with a structural tag; put its schema into the tag, and "
           "leave strict out");
  }
  return structural_tag_of(format.text_with_calls(rules_of(chat, format)));
}

}  // namespace

std::optional<Constraint> constraint_of(const ChatRequest& chat, const ReplyFormat& reply) {
  const std::optional<Constraint>& answer = chat.sampling.constraint;
  if (frames_answers(reply) && reply.is_reasoning_over) {
    if (chat.tool_choice.mode != ToolChoice::Mode::kRequired) return answer;
    reject("tool_choice", "this model cannot make a call within the message that it continues");
  }
  if (reply.calls != nullptr) return constraint_with_calls(chat, reply);
  if (!answer || !excludes_calls(answer) || !frames_answers(reply)) return answer;
  return structural_tag_of(format_of(*answer, reply));
}

bool excludes_calls(const std::optional<Constraint>& answer) {
  return answer && answer->kind != Kind::kStructuralTag;
}

}  // namespace sailfin
