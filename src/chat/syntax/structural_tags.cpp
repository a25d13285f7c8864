#include "chat/syntax/structural_tags.h"

#include <nlohmann/json.hpp>

namespace sailfin {

Constraint structural_tag_of(const Json& format) {
  return {.kind = Constraint::Kind::kStructuralTag,
          .text = Json{{"type", "structural_tag"}, {"format", format}}.dump()};
}

namespace tags {

Json text(std::string_view value) { return {{"type", "const_string"}, {"value", value}}; }

Json regex(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }

Json optional(const Json& content) { return {{"type", "optional"}, {"content", content}}; }

Json sequence(const std::vector<Json>& elements) {
  return {{"type", "sequence"}, {"elements", elements}};
}

Json one_of(const std::vector<Json>& elements) { return {{"type", "or"}, {"elements", elements}}; }

Json tag(std::string_view begin, const Json& content, std::string_view end) {
  return {{"type", "tag"}, {"begin", begin}, {"content", content}, {"end", end}};
}

std::vector<Json> each(const CallRules& rules, Json (*tag_of)(const ToolRule&)) {
  std::vector<Json> tags;
  tags.reserve(rules.tools.size());
  for (const ToolRule& rule : rules.tools) tags.push_back(tag_of(rule));
  return tags;
}

Json run(const std::vector<Json>& tags, std::string_view separator, const CallRules& rules) {
  return {{"type", "tags_with_separator"},
          {"tags", tags},
          {"separator", separator},
          {"at_least_one", true},
          {"stop_after_first", rules.is_single}};
}

Json triggered(const std::vector<std::string>& triggers, const std::vector<Json>& tags) {
  return {{"type", "triggered_tags"}, {"triggers", triggers}, {"tags", tags}};
}

Json arguments(const ToolRule& rule, std::string_view style) {
  // A closing tag shows where the arguments end, and else only a grammar can.
  if (!rule.follows_schema && style.ends_with("xml")) return {{"type", "any_text"}};
  const Tool& tool = *rule.tool;
  Json schema = Json::object();
  if (rule.follows_schema) {
    if (tool.parameters != nullptr) schema = *tool.parameters;
    if (schema.empty()) schema = {{"properties", Json::object()}, {"additionalProperties", false}};
  }
  schema.emplace("type", "object");
  return {{"type", "json_schema"},
          {"json_schema", schema},
          {"style", style},
          {"tool", tool.name},
          {"strict", tool.is_strict}};
}

}  // namespace tags
}  // namespace sailfin
