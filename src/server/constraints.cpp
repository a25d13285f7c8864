#include "server/constraints.h"

#include <nlohmann/json.hpp>

#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "server/forced_calls.h"
#include "server/json_text.h"

namespace sailfin {
namespace {

using Kind = Constraint::Kind;
using Reader = Constraint (*)(const Json& value, const std::string& field);

std::string text_of(const Json& value, const std::string& field) {
  if (!value.is_string()) reject_type(field, "a string", value);
  return value.get<std::string>();
}

Constraint read_schema(const Json& value, const std::string& field) {
  if (value.is_string()) return {.text = value.get<std::string>()};
  if (!value.is_object() && !value.is_boolean()) reject_type(field, "a JSON Schema", value);
  return {.text = to_text(value)};
}

Constraint read_any_object(const Json& value, const std::string& field) {
  if (!value.is_boolean()) reject_type(field, "a boolean", value);
  return {.text = R"({"type":"object"})"};
}

Constraint read_regex(const Json& value, const std::string& field) {
  return {.kind = Kind::kRegex, .text = text_of(value, field)};
}

Constraint read_grammar(const Json& value, const std::string& field) {
  return {.kind = Kind::kGrammar, .text = text_of(value, field)};
}

Constraint read_choice(const Json& value, const std::string& field) {
  if (!value.is_array() || value.empty()) reject_type(field, "one or more strings", value);
  std::string rule;
  for (const Json& choice : value) {
    if (!choice.is_string()) reject_type(field, "an array of strings alone", choice);
    rule += (rule.empty() ? "root ::= " : " | ") + to_text(choice);
  }
  return {.kind = Kind::kGrammar, .text = rule};
}

/// The older form lists `structures` and `triggers` in place of a `format`.
Constraint read_structural_tag(const Json& value, const std::string& field) {
  if (value.is_string()) {
    try {
      const Json parsed = parse_json(value.get_ref<const std::string&>(), field);
      if (parsed.is_object()) return read_structural_tag(parsed, field);
    } catch (const Error& error) {
      throw RequestError(field, error.what());
    }
  }
  if (!value.is_object()) reject_type(field, "a structural tag", value);
  const Fields tag(value, field + ".");
  if (const Json* format = tag.object("format")) return structural_tag_of(*format);
  const Json& structures = tag.required("structures");
  Json tags = Json::array();
  for (const Json& structure : structures) {
    if (!structure.is_object()) reject_type(field + ".structures", "objects", structure);
    const Fields parts(structure, field + ".structures.");
    tags.push_back(
        {{"type", "tag"},
         {"begin", parts.required("begin")},
         {"content", {{"type", "json_schema"}, {"json_schema", parts.required("schema")}}},
         {"end", parts.required("end")}});
  }
  return structural_tag_of(
      {{"type", "triggered_tags"}, {"triggers", tag.texts("triggers")}, {"tags", tags}});
}

Constraint read_response_format(const Json& value, const std::string& field) {
  const Fields format(value, field + ".");
  const std::string type = format.text("type").value_or("");
  if (type == "json_object") return read_any_object(true, field);
  if (type == "structural_tag") return read_structural_tag(value, field);
  if (type != "json_schema") {
    reject(field, "{}.type must be text, json_object, json_schema or structural_tag", field);
  }
  const Json* named = format.object("json_schema");
  if (named == nullptr) reject(field, "{}.json_schema is required", field);
  const Json* schema = Fields(*named).find("schema");
  return schema != nullptr ? read_schema(*schema, field) : read_any_object(true, field);
}

struct Spelling {
  std::string_view name;
  Reader read;
};

constexpr auto kOwnFields = std::to_array<Spelling>({
    {"guided_json", read_schema},
    {"guided_regex", read_regex},
    {"guided_choice", read_choice},
    {"guided_grammar", read_grammar},
    {"structural_tag", read_structural_tag},
    {"json_schema", read_schema},
    {"regex", read_regex},
    {"ebnf", read_grammar},
});
constexpr auto kStructuredOutputs = std::to_array<Spelling>({
    {"json", read_schema},
    {"json_object", read_any_object},
    {"regex", read_regex},
    {"choice", read_choice},
    {"grammar", read_grammar},
    {"structural_tag", read_structural_tag},
});

struct Given {
  std::string field;
  const Json* value;
  Reader read;
};

std::optional<Given> find_given(const Fields& fields) {
  std::vector<Given> given;
  const Json* format = fields.object("response_format");
  if (format != nullptr && Fields(*format, "response_format.").text("type") != "text") {
    given.push_back({"response_format", format, read_response_format});
  }
  if (const Json* options = fields.object("structured_outputs")) {
    for (const auto& [name, read] : kStructuredOutputs) {
      const Json* value = Fields(*options).find(name);
      if (value == nullptr || (name == "json_object" && *value == false)) continue;
      given.push_back({fmt::format("structured_outputs.{}", name), value, read});
    }
  }
  for (const auto& [name, read] : kOwnFields) {
    if (const Json* value = fields.find(name)) given.push_back({std::string(name), value, read});
  }
  if (given.size() > 1) {
    reject(given[1].field, "{} cannot be used with {}; give only one", given[1].field,
           given[0].field);
  }
  return given.empty() ? std::nullopt : std::optional(std::move(given[0]));
}

}  // namespace

std::optional<Constraint> read_constraint(const Fields& fields) {
  const std::optional<Given> given = find_given(fields);
  if (!given) return std::nullopt;
  return given->read(*given->value, given->field);
}

std::string constraint_field(const Fields& fields) {
  if (forces_call(fields)) return "tool_choice";
  const std::optional<Given> given = find_given(fields);
  return given ? given->field : "";
}

bool asks_for_constraint(const Fields& fields) try {
  return !constraint_field(fields).empty();
} catch (const RequestError&) {
  return true;
}

Constraint structural_tag_of(const Json& format) {
  return {.kind = Kind::kStructuralTag,
          .text = to_text({{"type", "structural_tag"}, {"format", format}})};
}

}  // namespace sailfin
