// <|tool_call>call:f{count:42,key:<|"|>value<|"|>}<tool_call|>
// The keys come in the order of the alphabet. The reply ends where the result would begin.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/literal_call.h"
#include "chat/syntax/structural_tags.h"

namespace sailfin {
namespace {

constexpr std::string_view kOpen = "<|tool_call>";
constexpr std::string_view kClose = "<tool_call|>";

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& tools) {
  return read_literal_call(tools, kClose);
}

Json call(const ToolRule& rule) {
  return tags::tag(fmt::format("{}call:{}", kOpen, rule.tool->name),
                   tags::arguments(rule, "gemma4"), kClose);
}

Json calls(const CallRules& rules) { return tags::run(tags::each(rules, call), "", rules); }

Json text_with_calls(const CallRules& rules) {
  return tags::triggered({std::string(kOpen)}, tags::each(rules, call));
}

}  // namespace

const CallFormat& gemma4_calls() {
  static const CallFormat kFormat = {.names = {"gemma4"},
                                     .sign = "<|tool_call>call:probe{",
                                     .open = kOpen,
                                     .close = kClose,
                                     .stop = "<|tool_response>",
                                     .after_name = kAfterLiteralName,
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

const ReasoningFormat& gemma4_reasoning() {
  static const ReasoningFormat kFormat = {
      .names = {"gemma4"}, .open = "<|channel>thought", .close = "<channel|>"};
  return kFormat;
}

}  // namespace sailfin
