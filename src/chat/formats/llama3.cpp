// {"name": "f", "parameters": {"key": "value"}}; {"name": "g", "parameters": {}}
// at the start of the reply, or after <|python_tag|>.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/json_call.h"
#include "chat/syntax/structural_tags.h"

namespace sailfin {
namespace {

constexpr std::string_view kOpen = "<|python_tag|>";

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& /*tools*/) {
  return read_json_call(/*needs_arguments=*/true);
}

Json call(const ToolRule& rule) {
  return tags::tag(json_call_start(rule.tool->name, "parameters"), tags::arguments(rule), "}");
}

Json calls(const CallRules& rules) {
  return tags::sequence(
      {tags::optional(tags::text(kOpen)), tags::run(tags::each(rules, call), "; ", rules)});
}

/// No marker tells a call from an answer in JSON, and the models vary what comes before the name.
/// So it is the name of a tool that commits them.
Json text_with_calls(const CallRules& rules) {
  const Json key = tags::regex(R"re(,[ \n]{0,16}"(parameters|arguments)": ?)re");
  const Json spaces = tags::regex(R"([ \n]{0,16})");
  std::vector<std::string> triggers;
  std::vector<Json> rests;
  for (const ToolRule& rule : rules.tools) {
    for (const char* space : {" ", ""}) {
      triggers.push_back(fmt::format(R"("name":{}"{}")", space, rule.tool->name));
      rests.push_back(
          tags::tag(triggers.back(), tags::sequence({key, tags::arguments(rule), spaces}), "}"));
    }
  }
  return tags::triggered(triggers, rests);
}

}  // namespace

const CallFormat& llama3_calls() {
  static const CallFormat kFormat = {.names = {"llama3", "llama3_json"},
                                     .sign = R"({"name":"probe","parameters":{"key":"value"}})",
                                     .open = kOpen,
                                     .separators = ",;",
                                     .may_begin_reply = true,
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

}  // namespace sailfin
