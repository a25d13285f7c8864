#include "text/template/typescript_tools.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <initializer_list>
#include <map>
#include <set>
#include <utility>

#include "text/template/json_value.h"
#include "text/template/printing.h"

// The model was trained on these very bytes, so the gaps and oddities are kept.

namespace sailfin {
namespace {

/// Its objects are sorted by key.
using Schema = nlohmann::json;

struct NoDeclaration {};

/// Indents multiply a description's line breaks.
constexpr std::size_t kMostBytes = std::size_t{16} << 20;

const Schema& field(const Schema& schema, const char* key) {
  static const Schema kAbsent;
  return schema.contains(key) ? schema[key] : kAbsent;
}

const std::string& text_of(const Schema& value) { return value.get_ref<const std::string&>(); }

std::string as_python_prints(const Schema& value) {
  return jinja::to_text(jinja::to_value(Json(value))).as_string();
}

enum class Form : std::uint8_t { kPlain, kReference, kAnyOf, kEnum, kUnion, kObject, kArray };

Form form_of(const Schema& schema) {
  if (schema.is_boolean() || schema == Schema::object()) return Form::kPlain;
  if (schema.contains("$ref")) return Form::kReference;
  if (schema.contains("anyOf")) return Form::kAnyOf;
  if (schema.contains("enum")) return Form::kEnum;
  const Schema& type = schema.at("type");
  if (type.is_array()) return Form::kUnion;
  return type == "object" ? Form::kObject : type == "array" ? Form::kArray : Form::kPlain;
}

/// Those that a comment gives, as in "maximum: 9, minimum: 1".
std::string limits_of(const Schema& schema) {
  std::string text;
  const auto list = [&](std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
      if (!schema.contains(key)) continue;
      text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", key, as_python_prints(schema[key]));
    }
  };
  const Form form = form_of(schema);
  if (form != Form::kPlain && form != Form::kArray) return text;
  const Schema& type = field(schema, "type");
  if (type == "string") list({"maxLength", "minLength", "pattern"});
  if (type == "number" || type == "integer") list({"maximum", "minimum"});
  if (type == "array") list({"maxItems", "minItems"});
  return text;
}

void check_enum(const Schema& schema) {
  Schema type = field(schema, "type");
  if (type.is_array()) {
    const bool is_nullable = type.size() == 2 && (type[0] == "null" || type[1] == "null");
    if (type.size() != 1 && !is_nullable) throw NoDeclaration();
    type = Schema(type[is_nullable && type[0] == "null" ? 1 : 0]);
  }
  for (const Schema& value : schema["enum"]) {
    // Python's booleans are integers.
    const bool fits = type == "string"    ? value.is_string()
                      : type == "number"  ? value.is_number() || value.is_boolean()
                      : type == "integer" ? value.is_number_integer() || value.is_boolean()
                                          : type != "boolean" || value.is_boolean();
    if (!fits && !value.is_null()) throw NoDeclaration();
  }
}

/// Its methods throw NoDeclaration or a JSON exception for a schema that has none.
class Declarations {
 public:
  void add_function(const Schema& function) {
    definitions_.clear();
    refers_to_root_ = false;
    const Schema& parameters = field(function, "parameters");
    // Only writing them shows what must come before them.
    const std::size_t start = text_.size();
    add_object(parameters, 0);
    const std::string inline_type = text_.substr(start);
    text_.resize(start);

    const bool is_named = refers_to_root_;
    const auto definitions = definitions_;
    if (is_named) {
      add("interface parameters {");
      add(add_fields(parameters, 1) ? "\n}\n" : "}\n");
    }
    for (const auto& [name, schema] : definitions) {
      add_comment(field(*schema, "description"), 0);
      add(fmt::format("interface {} ", name));
      add_type(*schema, 0);
      add("\n");
    }
    add_comment(field(function, "description"), 0);
    add(fmt::format("type {} = (_: {}) => any;\n", text_of(function.at("name")),
                    is_named ? "parameters" : inline_type));
  }

  const std::string& text() const { return text_; }

 private:
  void add(std::string_view piece) {
    if (text_.size() + piece.size() > kMostBytes) throw NoDeclaration();
    text_ += piece;
  }

  void add_indented(std::string_view piece, std::size_t depth) {
    text_.append(2 * depth, ' ');
    add(piece);
  }

  void add_comment(const Schema& comment, std::size_t depth) {
    if (comment.is_null() || text_of(comment).empty()) return;
    const std::string_view lines = text_of(comment);
    for (std::size_t start = 0; start <= lines.size();) {
      const std::size_t end = std::min(lines.find('\n', start), lines.size());
      if (end > start) add_indented("// ", depth);
      add(lines.substr(start, end - start));
      add("\n");
      start = end + 1;
    }
  }

  void add_comments(const Schema& schema, std::size_t depth) {
    add_comment(field(schema, "description"), depth);
    const std::string limits = limits_of(schema);
    if (!limits.empty()) add_indented(fmt::format("// {}\n", limits), depth);
  }

  template <typename Add>
  void add_alternatives(const Schema& list, const Add& add_one) {
    if (!list.is_array()) throw NoDeclaration();
    for (std::size_t index = 0; index < list.size(); ++index) {
      if (index > 0) add(" | ");
      add_one(list[index]);
    }
  }

  void add_type(const Schema& schema, std::size_t depth) {
    switch (form_of(schema)) {
      case Form::kPlain:
        if (!schema.contains("type")) return add(schema == false ? "null" : "any");
        return add(schema["type"] == "integer" ? "number" : text_of(schema["type"]));
      case Form::kReference:
        return add_reference(text_of(schema["$ref"]));
      case Form::kAnyOf:
        return add_alternatives(schema["anyOf"], [&](const Schema& one) { add_type(one, depth); });
      case Form::kEnum:
        check_enum(schema);
        return add_alternatives(schema["enum"], [&](const Schema& value) {
          add(value.is_string() ? '"' + text_of(value) + '"' : as_python_prints(value));
        });
      case Form::kUnion:
        return add_alternatives(schema["type"], [&](const Schema& type) { add_bare_type(type); });
      case Form::kObject:
        return add_object(schema, depth);
      case Form::kArray:
        return add_array(field(schema, "items"), depth);
    }
  }

  void add_bare_type(const Schema& type) {
    if (type == "object") return add("{}");
    if (type == "array") return add("Array<any>");
    if (type == "number" || type == "integer") return add("number");
    if (type != "string" && type != "boolean" && type != "null") throw NoDeclaration();
    add(text_of(type));
  }

  void add_reference(std::string_view target) {
    if (target == "#") {
      refers_to_root_ = true;
      return add("parameters");
    }
    const std::string_view name = target.substr(target.rfind('/') + 1);
    if (!target.starts_with("#/$defs/") || !definitions_.contains(name)) throw NoDeclaration();
    add(name);
  }

  void add_array(const Schema& items, std::size_t depth) {
    if (items.empty() || items == false) return add("Array<any>");
    add("Array<\n");
    const std::size_t start = text_.size();
    add_comments(items, depth + 1);
    if (text_.size() == start) {
      text_.pop_back();
      add_type(items, depth);
      return add(">");
    }
    add_indented("", depth + 1);
    add_type(items, depth + 1);
    add("\n");
    add_indented(">", depth);
  }

  /// The required ones come first. Returns whether there are any.
  bool add_fields(const Schema& object, std::size_t depth) {
    const Schema& listed = field(object, "required");
    const std::set<Schema> required(listed.begin(), listed.end());
    bool has_any = false;
    for (const bool is_required : {true, false}) {
      for (const auto& [name, schema] : field(object, "properties").items()) {
        if (required.contains(name) != is_required) continue;
        add(std::exchange(has_any, true) ? ",\n" : "\n");
        add_comments(schema, depth);
        if (const Schema& value = field(schema, "default"); !value.is_null()) {
          const std::string text =
              value.is_boolean() ? as_python_prints(value) : jinja::spaced_json(Json(value));
          add_indented(fmt::format("// Default: {}\n", text), depth);
        }
        add_indented(name + (is_required ? ": " : "?: "), depth);
        add_type(schema, depth);
      }
    }
    return has_any;
  }

  void add_object(const Schema& object, std::size_t depth) {
    if (const Schema& own = field(object, "$defs"); own.is_object()) {
      for (const auto& [name, schema] : own.get_ref<const Schema::object_t&>()) {
        definitions_[name] = &schema;
      }
    }
    add("{");
    const bool has_fields = add_fields(object, depth + 1);
    const Schema& others = field(object, "additionalProperties");
    if (!others.is_null()) {
      add(has_fields ? ",\n" : "\n");
      add_indented("[k: string]: ", depth + 1);
      others == false ? add("never") : add_type(others, depth + 1);
    } else if (!has_fields) {
      return add("}");
    }
    add("\n");
    add_indented("}", depth);
  }

  std::string text_;
  // Of one function.
  std::map<std::string_view, const Schema*> definitions_;
  bool refers_to_root_ = false;
};

std::string declare(const Schema& tools) try {
  Declarations declarations;
  for (const Schema& tool : tools) {
    if (field(tool, "type") == "function") declarations.add_function(tool.at("function"));
  }
  if (declarations.text().empty()) return {};
  return fmt::format("# Tools\n\n## functions\nnamespace functions {{\n{}}}\n",
                     declarations.text());
} catch (const NoDeclaration&) {
  return {};
} catch (const Schema::exception&) {
  return {};
}

}  // namespace

void set_typescript_tools(const Json& tools, jinja::Dict& variables) {
  const Schema sorted = tools;
  variables.set("tools", jinja::to_value(Json(sorted)));
  if (std::string text = declare(sorted); !text.empty()) {
    variables.set(kTypeScriptVariable, jinja::Value(std::move(text)));
  }
}

}  // namespace sailfin
