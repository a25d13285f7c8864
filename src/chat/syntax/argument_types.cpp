#include "chat/syntax/argument_types.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "text/reply/scanning.h"

#include "core/json_text.h"

namespace sailfin {

namespace {

std::string_view type_of_json(std::string_view json) {
  if (json == "null") return "null";
  if (json == "true" || json == "false") return "boolean";
  if (json[0] == '"') return "string";
  if (json[0] == '[') return "array";
  if (json[0] == '{') return "object";
  return json.find_first_of(".eE") == std::string_view::npos ? "integer" : "number";
}

}  // namespace

std::string json_string(std::string_view text) { return to_text(Json(text)); }

void append_escaped(std::string& json, char byte) {
  if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
    const std::string escaped = json_string({&byte, 1});
    json.append(escaped, 1, escaped.size() - 2);
  } else {
    json += byte;
  }
}

std::string_view with_json_words(std::string_view text) {
  if (text == "True") return "true";
  if (text == "False") return "false";
  return text == "None" ? "null" : text;
}

bool ArgumentTypes::names(std::string_view type) const {
  return std::ranges::any_of(schemas_, [&](const Json* schema) {
    return index_->summary_of(schema).types.contains(type);
  });
}

bool ArgumentTypes::lists(std::string_view text) const {
  return std::ranges::any_of(schemas_, [&](const Json* schema) {
    return index_->summary_of(schema).listed_strings.contains(text);
  });
}

bool ArgumentTypes::is_typed(std::string_view text) const {
  // The parser stops at a NUL and skips a byte-order mark, but the text is passed on as it is.
  if (text.find('\0') != std::string_view::npos || text.starts_with("\xEF\xBB\xBF")) return false;
  if (lists(text) || !Json::accept(text)) return false;
  const std::string_view type = type_of_json(text);
  const bool is_named = names(type) || (type == "integer" && names("number"));
  return type != "string" && (is_named || !names("string"));
}

bool ArgumentTypes::is_any_string() const {
  return names("string") && std::ranges::all_of(schemas_, [&](const Json* schema) {
           const auto& [types, listed_strings] = index_->summary_of(schema);
           return listed_strings.empty() && types.size() == types.count("string");
         });
}

bool ArgumentTypes::has_property(std::string_view key) const {
  return std::ranges::any_of(schemas_, [&](const Json* schema) {
    return index_->member(index_->member(schema, "properties"), key) != nullptr;
  });
}

ArgumentTypes ArgumentTypes::of_property(std::string_view key) const {
  ArgumentTypes inner(*index_);
  for (const Json* schema : schemas_) {
    const Json* named = index_->member(index_->member(schema, "properties"), key);
    inner.add(named != nullptr ? named : index_->member(schema, "additionalProperties"));
  }
  return inner;
}

ArgumentTypes ArgumentTypes::of_item() const {
  ArgumentTypes inner(*index_);
  for (const Json* schema : schemas_) inner.add(index_->member(schema, "items"));
  return inner;
}

void ArgumentTypes::add(const Json* schema) {
  constexpr std::size_t kMostSchemas = 256;
  const auto is_full = [this] { return schemas_.size() == kMostSchemas; };
  // A schema may refer to itself.
  if (schema == nullptr || is_full() || std::ranges::count(schemas_, schema) > 0) return;
  schemas_.push_back(schema);
  add(index_->referent(index_->member(schema, "$ref")));
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    const Json* list = index_->member(schema, keyword);
    if (list == nullptr || !list->is_array()) continue;
    for (std::size_t i = 0; i < list->size() && !is_full(); ++i) add(&(*list)[i]);
  }
}

ToolSchema::ToolSchema(const Tool* tool)
    : root_(tool != nullptr ? tool->parameters : nullptr), types_(*this) {
  types_.add(root_);
}

const Json* ToolSchema::member(const Json* object, std::string_view key) {
  if (object == nullptr || !object->is_object()) return nullptr;
  auto& members = members_[object];
  if (members.empty()) {
    for (const auto& [name, value] : object->get_ref<const Json::object_t&>()) {
      members.emplace(name, &value);
    }
  }
  const auto found = members.find(key);
  return found == members.end() ? nullptr : found->second;
}

const Json* ToolSchema::referent(const Json* reference) {
  if (reference == nullptr || !reference->is_string()) return nullptr;
  std::string_view path = reference->get_ref<const std::string&>();
  const Json* target = consume(path, "#") ? root_ : nullptr;
  while (consume(path, "/")) target = member(target, take_until(path, "/", /*is_last=*/true));
  return target;
}

const ToolSchema::Summary& ToolSchema::summary_of(const Json* schema) {
  const auto [entry, is_new] = summaries_.try_emplace(schema);
  Summary& summary = entry->second;
  if (!is_new) return summary;
  const Json* names = member(schema, "type");
  const auto add_value = [&](const Json& value) {
    if (names == nullptr) summary.types.insert(value.type_name());
    if (value.is_string()) summary.listed_strings.insert(value.get_ref<const std::string&>());
  };
  if (const Json* values = member(schema, "enum")) std::ranges::for_each(*values, add_value);
  if (const Json* value = member(schema, "const")) add_value(*value);
  if (names == nullptr) return summary;
  for (const Json& name : *names) {
    if (name.is_string()) summary.types.insert(name.get_ref<const std::string&>());
  }
  return summary;
}

}  // namespace sailfin
