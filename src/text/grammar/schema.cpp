#include "text/grammar/schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <set>
#include <string>

#include "core/error.h"
#include "text/grammar/limits.h"

namespace sailfin {
namespace {

/// Each count of properties is a rule of its own, for each property.
constexpr int kMostCountedProperties = 256;
constexpr double kPartsPerProperty = 10;

bool has_any(const Json& schema, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys, [&](const char* key) { return schema.contains(key); });
}

void check_keywords(const Json& schema) {
  for (const char* key : {"not", "if", "dependentRequired", "dependentSchemas", "dependencies",
                          "uniqueItems", "contains"}) {
    if (schema.contains(key) && schema[key] != false) fail("{} is not supported; remove it", key);
  }
  for (const char* key : {"anyOf", "oneOf", "allOf", "$ref"}) {
    if (!schema.contains(key)) continue;
    if (schema[key].empty()) fail("{} must not be empty", key);
    if (has_any(schema, {"properties", "required", "items"})) {
      fail("{} beside properties, required or items is not supported; move those into it", key);
    }
  }
  for (const char* key : {"minProperties", "maxProperties"}) {
    if (schema.contains(key) && schema[key].is_number() && schema[key] > kMostCountedProperties) {
      fail("{} may be at most {}", key, kMostCountedProperties);
    }
  }
}

/// XGrammar allows only the members that are named, which would leave these empty.
void open_bare_containers(Json& schema) {
  Json types = schema.value("type", Json());
  if (!types.is_array()) types = Json::array({types});
  const auto is = [&](const char* type) { return std::ranges::count(types, Json(type)) > 0; };
  if (is("array") && !has_any(schema, {"items", "prefixItems", "unevaluatedItems"})) {
    schema["items"] = true;
  }
  if (is("object") && !has_any(schema, {"properties", "patternProperties", "propertyNames",
                                        "additionalProperties", "unevaluatedProperties"})) {
    schema["additionalProperties"] = true;
  }
}

/// XGrammar would read all within the schema once for each mention.
void drop_repeated_types(Json& schema) {
  if (!schema.contains("type") || !schema["type"].is_array()) return;
  std::set<std::string> seen;
  std::erase_if(schema["type"].get_ref<Json::array_t&>(), [&](const Json& type) {
    return type.is_string() && !seen.insert(type.get<std::string>()).second;
  });
}

/// Returns the parts that this adds. Those of `additionalProperties` are `other_parts`.
double declare_required(Json& schema, double other_parts) {
  const Json names = schema.value("required", Json());
  if (!names.is_array() || names.empty() ||
      has_any(schema, {"patternProperties", "propertyNames"})) {
    return 0;
  }
  const Json other = schema.value("additionalProperties", Json(true));
  const double each = 1 + other_parts + other.dump().size() / kBytesPerPart;
  if (schema["properties"].is_null()) schema["properties"] = Json::object();
  if (!schema["properties"].is_object()) fail("properties must be an object");
  auto& properties = schema["properties"].get_ref<Json::object_t&>();
  std::set<std::string> known;
  for (const auto& [name, property] : properties) known.insert(name);
  double parts = 0;
  for (const Json& name : names) {
    if (!name.is_string()) fail("required must hold only strings");
    if (!known.insert(name.get<std::string>()).second) continue;
    check_parts(parts += each);
    properties.emplace_back(name.get<std::string>(), other);
  }
  return parts;
}

double largest_of(const Json& node, std::initializer_list<const char*> keys) {
  double largest = 0;
  for (const char* key : keys) {
    if (node.contains(key) && node[key].is_number()) largest = std::max<double>(largest, node[key]);
  }
  return largest;
}

double parts_of_texts(const Json& node, std::initializer_list<const char*> keys) {
  double parts = 0;
  for (const char* key : keys) {
    if (!node.contains(key) || !node[key].is_string()) continue;
    parts += parts_of_text(node[key].get_ref<const std::string&>());
  }
  return parts;
}

/// Within a range each multiple is listed. Without one, each remainder has a way on for each digit.
double parts_of_multiples(const Json& schema) {
  constexpr double kWidestRange = 10'000;
  constexpr double kDigits = 10;
  const double factor = largest_of(schema, {"multipleOf"});
  if (factor < 1) return 0;
  const auto bound = [&](const char* key, const char* exclusive) {
    const auto found = schema.find(schema.contains(key) ? key : exclusive);
    return found != schema.end() && found->is_number() ? found->get<double>() : NAN;
  };
  const double width = bound("maximum", "exclusiveMaximum") - bound("minimum", "exclusiveMinimum");
  return width >= 0 ? std::min(width, kWidestRange) / factor
                    : kDigits * std::min(factor, kWidestRange);
}

/// Not those of the schemas within it.
double own_parts(const Json& schema) {
  double parts = parts_of_texts(schema, {"pattern"}) + parts_of_multiples(schema) +
                 parts_of_repeat(largest_of(schema, {"minItems", "maxItems"}));
  if (schema.contains("properties")) {
    parts += schema["properties"].size() *
             (kPartsPerProperty + largest_of(schema, {"minProperties", "maxProperties"}));
  }
  if (schema.contains("patternProperties") && schema["patternProperties"].is_object()) {
    for (const auto& item : schema["patternProperties"].items()) parts += parts_of_text(item.key());
  }
  return parts;
}

/// Returns its parts.
double prepare(Json& schema) {
  double parts = 0;
  if (schema.is_array()) {
    for (Json& item : schema) check_parts(parts += prepare(item));
  }
  if (!schema.is_object()) return parts;
  check_keywords(schema);
  const double other_parts =
      schema.contains("additionalProperties") ? prepare(schema["additionalProperties"]) : 0;
  parts += other_parts;
  for (const char* key : {"items", "prefixItems", "unevaluatedProperties", "unevaluatedItems",
                          "propertyNames", "anyOf", "oneOf", "allOf"}) {
    if (schema.contains(key)) check_parts(parts += prepare(schema[key]));
  }
  for (const char* key : {"properties", "patternProperties", "$defs", "definitions"}) {
    if (!schema.contains(key)) continue;
    for (Json& inner : schema[key]) check_parts(parts += prepare(inner));
  }
  drop_repeated_types(schema);
  open_bare_containers(schema);
  parts += declare_required(schema, other_parts);
  check_parts(parts += own_parts(schema));
  return parts;
}

/// Returns their parts.
double prepare_formats(Json& node) {
  if (!node.is_structured()) return 0;
  if (node.contains("json_schema")) {
    const double parts = prepare(node["json_schema"]);
    if (node["max_whitespace_cnt"].is_null()) node["max_whitespace_cnt"] = kMostSpaces;
    return parts + parts_of_repeat(largest_of(node, {"max_whitespace_cnt"}));
  }
  double parts = parts_of_texts(node, {"pattern", "grammar"}) +
                 parts_of_repeat(largest_of(node, {"min", "max"}));
  for (Json& child : node) check_parts(parts += prepare_formats(child));
  return parts;
}

}  // namespace

std::string prepare_schema(Json schema) {
  prepare(schema);
  return schema.dump();
}

std::string prepare_structural_tag(Json tag) {
  check_parts(prepare_formats(tag));
  return tag.dump();
}

}  // namespace sailfin
