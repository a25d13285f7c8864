// <|channel|>analysis<|message|>Reasoning<|end|><|start|>assistant
// and then <|channel|>final<|message|>Answer
// or <|channel|>commentary to=functions.f <|constrain|>json<|message|>{"key": "value"}
// The recipient may also come before the channel. A reply ends with its first call.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/structural_tags.h"
#include "text/reply/channel_splitter.h"

namespace sailfin {
namespace {

Json rest_of_header() {
  return tags::regex(R"(( ?<\|constrain\|> ?json| json| code)?<\|message\|>)");
}

Json free_text() { return {{"type", "any_text"}, {"excludes", harmony::boundaries()}}; }

Json call(const ToolRule& rule) {
  const Json channel = tags::regex(R"(<\|channel\|>(commentary|analysis))");
  const Json recipient = tags::text(fmt::format(" to={}{}", harmony::kFunctions, rule.tool->name));
  const Json header =
      tags::one_of({tags::sequence({channel, recipient}), tags::sequence({recipient, channel})});
  return tags::sequence({header, rest_of_header(), tags::arguments(rule)});
}

Json calls(const CallRules& rules) { return tags::one_of(tags::each(rules, call)); }

Json final_message(const Json& answer) {
  return tags::sequence({tags::text("<|channel|>final"), rest_of_header(), answer});
}

Json text_with_calls(const CallRules& rules) {
  const Json preamble =
      tags::sequence({tags::text("<|channel|>commentary<|message|>"), free_text(),
                      tags::text(harmony::kEnd), tags::text(harmony::kAssistant)});
  return tags::sequence(
      {tags::optional(preamble), tags::one_of({calls(rules), final_message(free_text())})});
}

}  // namespace

const CallFormat& harmony_calls() {
  static const CallFormat kFormat = {.names = {"openai", "gpt_oss"},
                                     .sign = "to=functions.probe<|channel|>",
                                     .open = harmony::kStart,
                                     .stop = harmony::kCall,
                                     .after_name = harmony::kAfterName,
                                     .has_channels = true,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

const ReasoningFormat& harmony_reasoning() {
  static const ReasoningFormat kFormat = {
      .names = {"openai_gptoss", "gpt_oss"},
      .open = harmony::kAnalysis,
      .close = harmony::kEnd,
      .sign = "<|start|>assistant to=functions.probe",
      .efforts = {{"none", "low"}, {"minimal", "low"}, {"xhigh", "high"}, {"max", "high"}},
      .has_channels = true,
      .answer = final_message};
  return kFormat;
}

}  // namespace sailfin
