#include "text/grammar/schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <initializer_list>
#include <string>

#include "core/error.h"

namespace sailfin {
namespace {

/// Each count of properties is a rule of its own, for each property.
constexpr int kMostCountedProperties = 256;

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

void declare_required(Json& schema) {
  const Json names = schema.value("required", Json());
  if (!names.is_array() || has_any(schema, {"patternProperties", "propertyNames"})) return;
  const Json other = schema.value("additionalProperties", Json(true));
  for (const Json& name : names) {
    if (!name.is_string()) fail("required must hold only strings");
    Json& properties = schema["properties"];
    if (!properties.is_null() && !properties.is_object()) fail("properties must be an object");
    if (!properties.contains(name.get<std::string>())) properties[name.get<std::string>()] = other;
  }
}

}  // namespace

void prepare_schema(Json& schema) {
  if (schema.is_array()) std::ranges::for_each(schema, prepare_schema);
  if (!schema.is_object()) return;
  check_keywords(schema);
  for (const char* key : {"items", "prefixItems", "additionalProperties", "unevaluatedProperties",
                          "unevaluatedItems", "propertyNames", "anyOf", "oneOf", "allOf"}) {
    if (schema.contains(key)) prepare_schema(schema[key]);
  }
  for (const char* key : {"properties", "patternProperties", "$defs", "definitions"}) {
    if (schema.contains(key)) std::ranges::for_each(schema[key], prepare_schema);
  }
  open_bare_containers(schema);
  declare_required(schema);
}

}  // namespace sailfin
