// <minimax:tool_call>
// <invoke name="f">
// <parameter name="key">value</parameter>
// </invoke>
// </minimax:tool_call>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/parameter_call.h"
#include "chat/syntax/structural_tags.h"

namespace sailfin {
namespace {

constexpr std::string_view kOpen = "<minimax:tool_call>";
constexpr ParameterSyntax kSyntax = {.function = "<invoke name=",
                                     .function_end = "</invoke>",
                                     .parameter = "<parameter name=",
                                     .close = "</minimax:tool_call>",
                                     .quotes_names = true};

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& tools) {
  return read_parameter_call(kSyntax, tools);
}

Json call(const ToolRule& rule) {
  return tags::tag(fmt::format("{}\"{}\">", kSyntax.function, rule.tool->name),
                   tags::arguments(rule, "minimax_xml"), fmt::format("{}\n", kSyntax.function_end));
}

Json calls(const CallRules& rules) {
  return tags::tag(fmt::format("{}\n", kOpen), tags::run(tags::each(rules, call), "", rules),
                   kSyntax.close);
}

Json calls_after_reasoning(const CallRules& rules) {
  // The template has one more line break here than a grammar allows after reasoning.
  return tags::sequence({tags::optional(tags::text("\n")), calls(rules)});
}

Json text_with_calls(const CallRules& rules) {
  return tags::triggered({std::string(kOpen)}, {calls(rules)});
}

}  // namespace

const CallFormat& minimax_m2_calls() {
  static const CallFormat kFormat = {.names = {"minimax_m2"},
                                     .sign = R"(<minimax:tool_call><invokename="probe">)",
                                     .open = kOpen,
                                     .close = kSyntax.close,
                                     .reader_for = reader_for,
                                     .calls = calls_after_reasoning,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

}  // namespace sailfin
