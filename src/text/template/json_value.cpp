#include "text/template/json_value.h"

#include <nlohmann/json.hpp>

#include "text/template/printing.h"

namespace sailfin::jinja {

Value to_value(const Json& json) {
  if (json.is_string()) return Value(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_number_unsigned()) return Value::natural(json.get<std::uint64_t>());
  if (json.is_number_integer()) return Value(json.get<std::int64_t>());
  if (json.is_number_float()) return Value(json.get<double>());
  if (json.is_array()) {
    Values items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(to_value(item));
    return Value(std::move(items));
  }
  if (json.is_object()) {
    Dict dict;
    for (const auto& [key, item] : json.get_ref<const Json::object_t&>())
      dict.set(key, to_value(item));
    return Value(std::move(dict));
  }
  return Value::none();
}

std::string spaced_json(const Json& json) { return to_json(to_value(json), {}); }

Value read_dict_if_present(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? to_value(read_json_object(path)) : Value(Dict());
}

}  // namespace sailfin::jinja
