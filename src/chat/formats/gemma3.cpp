// {"name": "f", "arguments": {"key": "value"}}
// at the start of the reply, or in a Markdown block of JSON. Gemma 3 has no syntax of its own, so
// the prompt asks for the one in which its earlier calls are written.

#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/json_call.h"
#include "chat/syntax/structural_tags.h"

namespace sailfin {
namespace {

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& /*tools*/) {
  return read_json_call(/*needs_arguments=*/true);
}

Json call(const ToolRule& rule) {
  return tags::tag(json_call_start(rule.tool->name, "arguments"), tags::arguments(rule), "}");
}

Json calls(const CallRules& rules) {
  const Json run = tags::run(tags::each(rules, call), "\n\n", rules);
  return tags::one_of({run, tags::tag("```json\n", run, "\n```")});
}

}  // namespace

const CallFormat& gemma3_calls() {
  static const CallFormat kFormat = {
      .names = {"gemma3"},
      .sign = R"(<start_of_turn>model{"name":"probe")",
      .instruction = R"(To call a function, reply with nothing but a JSON object of the form )"
                     R"({"name": NAME, "arguments": {KEY: VALUE}}. Otherwise, answer as usual.)",
      .open = "```json",
      .close = "```",
      .separators = "[,]",
      .may_begin_reply = true,
      .reader_for = reader_for,
      .calls = calls,
      // Neither has a marker that tells a call from an answer.
      .text_with_calls = llama3_calls().text_with_calls};
  return kFormat;
}

}  // namespace sailfin
