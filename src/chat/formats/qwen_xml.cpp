// <tool_call>
// <function=f>
// <parameter=key>
// value
// </parameter>
// </function>
// </tool_call>
// The models sometimes leave out <tool_call>.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/parameter_call.h"
#include "chat/syntax/structural_tags.h"

namespace sailfin {
namespace {

constexpr std::string_view kOpen = "<tool_call>";
constexpr std::string_view kClose = "</tool_call>";
constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr ParameterSyntax kSyntax = {.function = kFunction,
                                     .function_end = kFunctionEnd,
                                     .parameter = "<parameter=",
                                     .close = kClose,
                                     .pads_values = true};

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& tools) {
  return read_parameter_call(kSyntax, tools);
}

Json function_between(std::string_view before, const ToolRule& rule, std::string_view after) {
  Json content = tags::arguments(rule, "qwen_xml");
  if (rule.follows_schema) content = tags::sequence({content, tags::optional(tags::text("\n"))});
  return tags::tag(fmt::format("{}{}{}>\n", before, kFunction, rule.tool->name), content,
                   fmt::format("{}{}", kFunctionEnd, after));
}

Json call(const ToolRule& rule) {
  return function_between("<tool_call>\n", rule, "\n</tool_call>");
}

Json bare_call(const ToolRule& rule) { return function_between("", rule, ""); }

Json calls(const CallRules& rules) { return tags::run(tags::each(rules, call), "\n", rules); }

Json text_with_calls(const CallRules& rules) {
  return tags::triggered({std::string(kFunction)}, tags::each(rules, bare_call));
}

}  // namespace

const CallFormat& qwen_xml_calls() {
  static const CallFormat kFormat = {.names = {"qwen3_coder", "qwen3_xml"},
                                     .sign = "<tool_call><function=probe><parameter=key>",
                                     .open = kOpen,
                                     .close = kClose,
                                     .bare_start = kFunction,
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

}  // namespace sailfin
