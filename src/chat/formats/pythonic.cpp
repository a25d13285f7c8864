// [f(key="value", count=42), g()]

#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/literal_call.h"
#include "chat/syntax/structural_tags.h"

namespace sailfin {
namespace {

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& tools) {
  return read_literal_call(tools, /*close=*/{});
}

Json call(const ToolRule& rule) {
  return tags::tag(rule.tool->name + "(", tags::arguments(rule, "python"), ")");
}

Json calls(const CallRules& rules) {
  return tags::tag("[", tags::run(tags::each(rules, call), ", ", rules), "]");
}

/// A bracket is no marker, so it is the name of a tool that commits the model.
Json text_with_calls(const CallRules& rules) {
  std::vector<std::string> triggers;
  triggers.reserve(rules.tools.size());
  for (const ToolRule& rule : rules.tools) triggers.push_back(rule.tool->name + "(");
  return tags::triggered(triggers, tags::each(rules, call));
}

}  // namespace

const CallFormat& pythonic_calls() {
  static const CallFormat kFormat = {.names = {"pythonic"},
                                     .sign = "[probe(key=",
                                     .open = "[",
                                     .close = "]",
                                     .separators = ",",
                                     .may_begin_reply = true,
                                     .after_name = kAfterLiteralName,
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

}  // namespace sailfin
