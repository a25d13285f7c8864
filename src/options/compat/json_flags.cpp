#include "options/compat/json_flags.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/json.h"

namespace sailfin {
namespace {

void set_path(Json& object, std::string_view path, const std::string& text,
              const std::string& flag) {
  Json* place = &object;
  for (std::size_t start = 0; start <= path.size();) {
    const std::size_t end = std::min(path.find('.', start), path.size());
    if (!place->is_object() && !place->is_null())
      fail("{}.{} is inside a value that is not an object", flag, path);
    place = &(*place)[std::string(path.substr(start, end - start))];
    start = end + 1;
  }
  *place = Json::accept(text) ? parse_json(text, flag) : Json(text);
}

bool is_dotted_flag(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789.";
  const bool is_number = name.size() < 2 || kDigits.find(name[1]) != std::string_view::npos;
  return name.starts_with('-') && !is_number && name.find('.') != std::string_view::npos;
}

}  // namespace

std::vector<std::string> with_dotted_keys_joined(const std::vector<std::string>& arguments) {
  std::vector<std::string> joined;
  std::map<std::string, Json> objects;
  auto next = arguments.begin();
  while (next != arguments.end() && *next != "--") {
    const std::string& argument = *next++;
    const std::string name = argument.substr(0, argument.find('='));
    if (!is_dotted_flag(name)) {
      const bool is_level = name.size() == 3 && name.starts_with("-O");
      joined.push_back(is_level ? "-O=" + name.substr(2) : argument);
      continue;
    }
    if (name == argument && next == arguments.end()) fail("{} needs a value", name);
    const std::string value = name == argument ? *next++ : argument.substr(name.size() + 1);
    std::string flag = name.substr(0, name.find('.'));
    std::ranges::replace(flag, '_', '-');
    set_path(objects[flag], name.substr(flag.size() + 1), value, flag);
  }
  // As in vLLM, they come last, and so replace an object that was given whole.
  for (const auto& [flag, object] : objects) joined.push_back(flag + "=" + object.dump());
  joined.insert(joined.end(), next, arguments.end());
  return joined;
}

std::string with_json_key(const std::string& object, const std::string& key,
                          const std::string& value, const std::string& flag) {
  Json merged = object.empty() ? Json::object() : parse_json(object, flag);
  if (!merged.is_object()) fail("{} must be a JSON object", flag);
  merged[key] = parse_json(value, key);
  return merged.dump();
}

}  // namespace sailfin
