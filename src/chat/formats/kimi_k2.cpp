// Between <|tool_calls_section_begin|> and <|tool_calls_section_end|>, for each call:
// <|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"key": "value"}<|tool_call_end|>
// The head is the call's id, whose number counts the calls of the conversation.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/marked_call.h"
#include "chat/syntax/structural_tags.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr std::string_view kNamespace = "functions.";
constexpr std::string_view kArguments = "<|tool_call_argument_begin|>";

std::string_view name_in(std::string_view head) {
  std::string_view id = trimmed(take_until(head, kArguments, /*is_last=*/true));
  if (trimmed(head) != kArguments) return {};
  consume(id, kNamespace);
  const std::size_t colon = id.find_last_not_of("0123456789");
  return colon != id.npos && id[colon] == ':' ? id.substr(0, colon) : id;
}

constexpr MarkedCalls kMarks = {.open = "<|tool_calls_section_begin|>",
                                .close = "<|tool_calls_section_end|>",
                                .begin = "<|tool_call_begin|>",
                                .end = "<|tool_call_end|>",
                                .name_in = name_in};

Json call(const ToolRule& rule) {
  return tags::tag(
      fmt::format("{}{}{}:", kMarks.begin, kNamespace, rule.tool->name),
      tags::sequence({tags::regex("[0-9]{1,6}"), tags::text(kArguments), tags::arguments(rule)}),
      kMarks.end);
}

Json calls(const CallRules& rules) { return kMarks.section(tags::each(rules, call), "", rules); }

}  // namespace

const CallFormat& kimi_k2_calls() {
  static const CallFormat kFormat = {
      .names = {"kimi_k2"},
      .sign = "<|tool_calls_section_begin|><|tool_call_begin|>",
      .open = kMarks.open,
      .close = kMarks.close,
      .id_in_prompt = [](std::string_view name,
                         int index) { return fmt::format("{}{}:{}", kNamespace, name, index); },
      .after_name = "{",
      .reader_for = [](char /*first*/, const Tools& /*tools*/) { return kMarks.reader(); },
      .calls = calls,
      .text_with_calls = [](const CallRules& rules) { return kMarks.text_with(calls(rules)); }};
  return kFormat;
}

}  // namespace sailfin
