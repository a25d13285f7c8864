#include "server/forced_calls.h"

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "core/error.h"
#include "server/constraints.h"
#include "server/json_text.h"
#include "text/reply/minimax_call.h"

namespace sailfin {
namespace {

constexpr const char* kField = "tool_choice";

/// How calls are written: open, then before_name NAME after_name ARGUMENTS end for each, close.
struct Spelling {
  std::string open;
  std::string before_name;
  std::string after_name;
  std::string end;
  std::string separator;
  std::string close;
  /// XGrammar's name for the syntax of the arguments.
  std::string style = "json";
};

Json call_format(const Spelling& spelling, const std::string& name, const Json& parameters) {
  if (to_text(name).size() != name.size() + 2) {
    reject("tools", "the name of a tool that must be called cannot need escapes in JSON");
  }
  Json schema = parameters.is_null() ? Json::object() : parameters;
  if (schema.empty()) schema = {{"properties", Json::object()}, {"additionalProperties", false}};
  if (!schema.contains("type")) schema["type"] = "object";
  return {
      {"type", "tag"},
      {"begin", spelling.before_name + name + spelling.after_name},
      {"content", {{"type", "json_schema"}, {"json_schema", schema}, {"style", spelling.style}}},
      {"end", spelling.end}};
}

Json calls_format(const Spelling& spelling, const Json& schemas, bool is_single) {
  Json tags = Json::array();
  for (const auto& [name, schema] : schemas.items()) {
    tags.push_back(call_format(spelling, name, schema));
  }
  Json calls = {{"type", "tags_with_separator"},
                {"tags", tags},
                {"separator", spelling.separator},
                {"at_least_one", true},
                {"stop_after_first", is_single}};
  if (spelling.open.empty()) return calls;
  return {{"type", "tag"}, {"begin", spelling.open}, {"content", calls}, {"end", spelling.close}};
}

/// Most have one. Mistral's changed, and each of its models picks the one that it knows.
std::vector<Spelling> spellings_of(CallSyntax syntax) {
  const std::string open(markers_of(syntax).open);
  const std::string close(markers_of(syntax).close);
  const std::string mark(kMiniMaxMark);
  const std::string name = R"({"name": ")";
  const std::string arguments = R"(", "arguments": )";
  switch (syntax) {
    case CallSyntax::kHermes:
      return {{"", open + "\n" + name, arguments, "}\n" + close, "\n"}};
    case CallSyntax::kLlama3:
      return {{"", name, R"(", "parameters": )", "}", "; "}};
    case CallSyntax::kMistral:
      return {{open + "[", name, arguments, "}", ", ", close}, {"", open, "[ARGS]"}};
    case CallSyntax::kMiniMaxM3:
      return {{open + "\n", mark + R"(<invoke name=")", R"(">)", mark + "</invoke>\n", "", close,
               "minimax_m3_xml"}};
  }
  return {};
}

Json named_schema(const Json& choice, const Json& schemas) {
  const Json* function = Fields(choice, "tool_choice.").object("function");
  if (function == nullptr) reject(kField, "tool_choice.function is required");
  const std::string name = Fields(*function, "tool_choice.function.").text("name").value_or("");
  if (!schemas.contains(name)) {
    reject(kField, "tool_choice names the function '{:.100}', which is not in tools", name);
  }
  return {{name, schemas[name]}};
}

}  // namespace

bool forces_call(const Fields& fields) {
  const Json* choice = fields.find(kField);
  if (choice == nullptr || *choice == "auto" || *choice == "none") return false;
  if (*choice == "required" || choice->is_object()) return true;
  reject(kField, "tool_choice must be auto, none, required or an object that names a function");
}

Constraint forced_calls(const Fields& fields, const ReplyFormat& format) {
  if (!format.calls) reject(kField, "tool_choice asks for a call, but there are no tools");
  const Json& choice = fields.required(kField);
  const Json schemas = choice.is_object() ? named_schema(choice, *format.schemas) : *format.schemas;
  const bool is_single =
      choice.is_object() || !fields.boolean("parallel_tool_calls").value_or(true);
  Json ways = Json::array();
  for (const Spelling& spelling : spellings_of(*format.calls)) {
    ways.push_back(calls_format(spelling, schemas, is_single));
  }
  return structural_tag_of({{"type", "or"}, {"elements", ways}});
}

}  // namespace sailfin
