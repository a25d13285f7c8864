// <tool_call>
// {"name": "f", "arguments": {"key": "value"}}
// </tool_call>

#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/json_call.h"
#include "chat/syntax/structural_tags.h"

namespace sailfin {
namespace {

constexpr const char* kOpen = "<tool_call>";

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& /*tools*/) {
  return read_json_call(/*needs_arguments=*/false);
}

Json call(const ToolRule& rule) {
  return tags::tag(kOpen + ("\n" + json_call_start(rule.tool->name, "arguments")),
                   tags::arguments(rule), "}\n</tool_call>");
}

Json calls(const CallRules& rules) { return tags::run(tags::each(rules, call), "\n", rules); }

Json text_with_calls(const CallRules& rules) {
  return tags::triggered({kOpen}, tags::each(rules, call));
}

}  // namespace

const CallFormat& hermes_calls() {
  static const CallFormat kFormat = {.names = {"hermes", "qwen", "qwen25", "qwen3_json"},
                                     .sign = R"(<tool_call>{"name":"probe")",
                                     .open = kOpen,
                                     .close = "</tool_call>",
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

}  // namespace sailfin
