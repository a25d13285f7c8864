#include "server/request/constraints.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/syntax/structural_tags.h"
#include "core/error.h"
#include "core/json_text.h"
#include "server/openai/chat_reader.h"

namespace sailfin {
namespace {

using Kind = Constraint::Kind;
using Reader = Constraint (*)(const Json& value, const std::string& field);

constexpr std::string_view kSchemaPlace =
    R"(a schema goes here: "response_format": {"type": "json_schema", "json_schema": )"
    R"({"name": "NAME", "schema": SCHEMA}})";

/// Such a key may hold the very thing that was to be enforced.
void refuse_unknown_keys(const Json& object, std::initializer_list<std::string_view> known,
                         const std::string& field, std::string_view path, std::string_view advice) {
  if (const auto key = JsonField(object).unknown_key(known)) {
    reject(field, "{}{} cannot have the key '{:.100}'; {}", field, path, *key, advice);
  }
}

/// To JSON Schema, OpenAI's wrapper around a schema is one that allows anything.
void refuse_wrapped_schema(const Json& schema, const std::string& field) {
  if (!schema.is_object()) return;
  const Json* type = JsonField(schema).find("type");
  if ((type != nullptr && *type != "json_schema") ||
      JsonField(schema).unknown_key(
          {"type", "name", "description", "strict", "schema", "json_schema"})) {
    return;
  }
  for (const char* key : {"schema", "json_schema"}) {
    if (!schema.contains(key)) continue;
    reject(field, "the schema in {} is wrapped in an object; give the value of its '{}' alone",
           field, key);
  }
}

Constraint read_schema(const Json& value, const std::string& field) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    refuse_wrapped_schema(parse_field(text, field), field);
    return {.text = text};
  }
  if (!value.is_object() && !value.is_boolean())
    JsonField(value, field).refuse_as_not("a JSON Schema");
  refuse_wrapped_schema(value, field);
  return {.text = to_text(value)};
}

Constraint read_any_object(const Json& value, const std::string& field) {
  if (!value.is_boolean()) JsonField(value, field).refuse_as_not("a boolean");
  return {.text = R"({"type":"object"})"};
}

Constraint read_regex(const Json& value, const std::string& field) {
  return {.kind = Kind::kRegex, .text = JsonField(value, field).text()};
}

Constraint read_grammar(const Json& value, const std::string& field) {
  return {.kind = Kind::kGrammar, .text = JsonField(value, field).text()};
}

Constraint read_choice(const Json& value, const std::string& field) {
  if (!value.is_array() || value.empty())
    JsonField(value, field).refuse_as_not("one or more strings");
  std::string rule;
  for (const Json& choice : value) {
    if (!choice.is_string()) JsonField(choice, field).refuse_as_not("an array of strings alone");
    rule += (rule.empty() ? "root ::= " : " | ") + to_text(choice);
  }
  return {.kind = Kind::kGrammar, .text = rule};
}

/// The older form lists `structures` and `triggers` in place of a `format`.
Constraint read_structural_tag(const Json& value, const std::string& field) {
  if (value.is_string()) {
    const Json parsed = parse_field(value.get_ref<const std::string&>(), field);
    if (parsed.is_object()) return read_structural_tag(parsed, field);
  }
  if (!value.is_object()) JsonField(value, field).refuse_as_not("a structural tag");
  const JsonField tag(value, field);
  constexpr std::string_view kAdvice =
      "give either a format, or triggers and structures that each have a begin, a schema and an "
      "end";
  if (const Json* format = tag.object("format")) {
    refuse_unknown_keys(value, {"type", "format"}, field, "", kAdvice);
    return structural_tag_of(*format);
  }
  refuse_unknown_keys(value, {"type", "structures", "triggers"}, field, "", kAdvice);
  const Json& structures = tag["structures"].json();
  Json tags = Json::array();
  for (const Json& structure : structures) {
    if (!structure.is_object())
      JsonField(structure, field + ".structures").refuse_as_not("objects");
    refuse_unknown_keys(structure, {"begin", "schema", "end"}, field, ".structures", kAdvice);
    const JsonField parts(structure, field + ".structures");
    tags.push_back({{"type", "tag"},
                    {"begin", parts["begin"].json()},
                    {"content", {{"type", "json_schema"}, {"json_schema", parts["schema"].json()}}},
                    {"end", parts["end"].json()}});
  }
  return structural_tag_of(
      {{"type", "triggered_tags"}, {"triggers", tag.texts("triggers")}, {"tags", tags}});
}

Constraint read_response_format(const Json& value, const std::string& field) {
  const JsonField format(value, field);
  const std::string type = format.text("type").value_or("");
  if (type == "structural_tag") return read_structural_tag(value, field);
  if (type != "json_object" && type != "json_schema") {
    reject(field, "{}.type must be text, json_object, json_schema or structural_tag; {}", field,
           kSchemaPlace);
  }
  // A name, a description and `strict` change nothing, wherever they are.
  if (type == "json_object") {
    refuse_unknown_keys(value, {"type", "name", "description", "strict"}, field,
                        " of the type json_object", kSchemaPlace);
    return read_any_object(true, field);
  }
  refuse_unknown_keys(value, {"type", "name", "description", "strict", "json_schema"}, field, "",
                      kSchemaPlace);
  const Json* named = format.object("json_schema");
  if (named == nullptr) reject(field, "{}.json_schema is required; {}", field, kSchemaPlace);
  refuse_unknown_keys(*named, {"name", "description", "strict", "schema"}, field, ".json_schema",
                      kSchemaPlace);
  const Json* schema = JsonField(*named).find("schema");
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

/// For a key beside those. vLLM has a few options there.
void check_option(const std::string& key, const Json& value) {
  // An object that lists its properties gets no others anyway.
  if (value.is_null() || key == "disable_additional_properties" || key == "_backend" ||
      key == "_backend_was_auto" || (key == "disable_any_whitespace" && value == false)) {
    return;
  }
  const std::string field = fmt::format("structured_outputs.{:.100}", key);
  if (key == "disable_any_whitespace" || key == "whitespace_pattern") {
    reject(field, "{} is not supported: leave it out, or fix the white space with a grammar",
           field);
  }
  reject(field,
         R"({} is unknown; a schema goes here: "structured_outputs": {{"json": SCHEMA}}, and the )"
         "other keys are json_object, regex, choice, grammar and structural_tag",
         field);
}

struct Given {
  std::string field;
  const Json* value;
  Reader read;
};

std::optional<Given> find_given(const JsonField& fields) {
  std::vector<Given> given;
  const Json* format = fields.object("response_format");
  if (format != nullptr && fields["response_format"].text("type") != "text") {
    given.push_back({"response_format", format, read_response_format});
  } else if (format != nullptr) {
    refuse_unknown_keys(*format, {"type", "name", "description", "strict"}, "response_format",
                        " of the type text", kSchemaPlace);
  }
  if (const Json* options = fields.object("structured_outputs")) {
    for (const auto& [key, value] : options->get_ref<const Json::object_t&>()) {
      const auto* known = std::ranges::find(kStructuredOutputs, key, &Spelling::name);
      if (known == kStructuredOutputs.end()) {
        check_option(key, value);
      } else if (!value.is_null() && !(key == "json_object" && value == false)) {
        given.push_back({"structured_outputs." + key, &value, known->read});
      }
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

std::optional<Constraint> read_constraint(const JsonField& fields) {
  const std::optional<Given> given = find_given(fields);
  if (!given) return std::nullopt;
  return given->read(*given->value, given->field);
}

std::optional<Constraint> read_flat_format(const Json& value, const std::string& field) {
  constexpr std::string_view kAdvice = "a schema goes into its `schema`, with the type json_schema";
  const JsonField format(value, field);
  const std::string& type = format["type"].text();
  if (type == "json_schema") {
    refuse_unknown_keys(value, {"type", "name", "description", "strict", "schema"}, field, "",
                        kAdvice);
    return read_schema(format["schema"].json(), field);
  }
  if (type != "text" && type != "json_object")
    format["type"].refuse_text("text, json_object, json_schema");
  refuse_unknown_keys(value, {"type", "name", "description", "strict"}, field,
                      " of the type " + type, kAdvice);
  return type == "text" ? std::nullopt : std::optional(read_any_object(true, field));
}

std::string answer_constraint_field(const JsonField& fields) {
  const std::optional<Given> given = find_given(fields);
  return given ? given->field : "";
}

std::string constraint_field(const JsonField& fields) {
  if (forces_call(fields)) return "tool_choice";
  if (std::string field = answer_constraint_field(fields); !field.empty()) return field;
  return has_strict_tool(fields) ? "tools" : "";
}

bool asks_for_constraint(const JsonField& fields) try {
  return !constraint_field(fields).empty();
} catch (const RequestError&) {
  return true;
}

}  // namespace sailfin
