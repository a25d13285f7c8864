#include "checkpoint/config/config.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "checkpoint/config/overrides.h"
#include "core/error.h"

namespace sailfin {
namespace {

constexpr std::size_t kLongestShownValue = 80;
constexpr double kLargestExactInteger = 0x1p53;

/// Some tools write whole numbers as 8192.0.
bool is_integer(const Json& value) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && std::fabs(number) <= kLargestExactInteger;
}

std::string shown(const Json& value) {
  std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  if (text.size() > kLongestShownValue) text.replace(kLongestShownValue, std::string::npos, "...");
  return text;
}

}  // namespace

Config::Config(Json object, std::string source, std::vector<std::string> overridden)
    : object_(std::make_shared<const Json>(std::move(object))),
      source_(std::move(source)),
      overridden_(std::move(overridden)) {}

bool Config::mentions(std::string_view key) const { return object_->contains(key); }

bool Config::has(std::string_view key) const { return find(key) != nullptr; }

bool Config::is_overridden(std::string_view key) const {
  return std::ranges::find(overridden_, key) != overridden_.end();
}

bool Config::is_set(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr && !value->empty() && *value != false;
}

bool Config::equals(std::string_view key, double number) const {
  return has(key) && *find(key) == number;
}

std::string_view Config::spelling(std::string_view key, std::string_view other) const {
  if (is_overridden(key) != is_overridden(other)) return is_overridden(key) ? key : other;
  return has(key) || !has(other) ? key : other;
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& [key, value] : object_->items()) {
    if (!value.is_null()) names.push_back(key);
  }
  return names;
}

std::optional<bool> Config::flag(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(key, "it must be true or false");
  return value->get<bool>();
}

std::optional<std::int64_t> Config::integer(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!is_integer(*value)) refuse(key, "it must be an integer");
  return value->get<std::int64_t>();
}

std::optional<std::int32_t> Config::count(std::string_view key, std::int32_t most) const {
  if (!has(key)) return std::nullopt;
  return required_count(key, most);
}

std::optional<double> Config::number(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number()) refuse(key, "it must be a number");
  return value->get<double>();
}

std::optional<double> Config::positive_number(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  return required_positive_number(key);
}

std::optional<std::string> Config::text(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(key, "it must be a string");
  return value->get<std::string>();
}

std::optional<std::vector<std::string>> Config::texts(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  const auto is_text = [](const Json& item) { return item.is_string(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_text)) {
    refuse(key, "it must be a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::vector<std::string> Config::all_texts(std::string_view key) const {
  std::vector<std::string> found;
  if (!has(key)) return found;
  // To iterate over a lone value is to visit it once.
  for (const Json& list : *find(key)) {
    for (const Json& item : list) {
      if (!item.is_string()) refuse(key, "it must be a string or a list of strings");
      found.push_back(item.get<std::string>());
    }
  }
  return found;
}

bool Config::is_text(std::string_view key) const { return has(key) && find(key)->is_string(); }

std::optional<std::vector<std::int64_t>> Config::integers(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (is_integer(*value)) return std::vector{value->get<std::int64_t>()};
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_integer)) {
    refuse(key, "it must be an integer or a list of integers");
  }
  return value->get<std::vector<std::int64_t>>();
}

std::optional<Config> Config::section(std::string_view key) const {
  if (!is_set(key)) return std::nullopt;
  const Json& value = *find(key);
  if (!value.is_object()) refuse(key, "it must be an object");
  return inner(value, key);
}

std::vector<std::pair<std::string, std::optional<Config>>> Config::sections_in(
    std::string_view key) const {
  const std::optional<Config> outer = section(key);
  if (!outer) return {};
  std::vector<std::pair<std::string, std::optional<Config>>> members;
  for (const auto& [name, value] : outer->object_->items()) {
    if (value.is_null()) continue;
    const bool is_filled = value.is_object() && !value.empty();
    members.emplace_back(name, is_filled ? inner(value, key, "." + name) : outer->section(name));
  }
  return members;
}

std::vector<Config> Config::sections(std::string_view key) const {
  if (!is_set(key)) return {};
  if (!find(key)->is_array()) return {*section(key)};
  std::vector<Config> list;
  for (const Json& item : *find(key)) {
    if (!item.is_object()) refuse(key, "it must be a list of objects");
    list.push_back(inner(item, key, fmt::format("[{}]", list.size())));
  }
  return list;
}

std::int32_t Config::required_count(std::string_view key, std::int32_t most) const {
  const Json* value = find(key);
  if (value == nullptr || !is_integer(*value) || value->get<std::int64_t>() < 1 ||
      value->get<std::int64_t>() > most) {
    refuse(key, fmt::format("it must be an integer from 1 to {}", most));
  }
  return value->get<std::int32_t>();
}

double Config::required_positive_number(std::string_view key) const {
  // These settings end up as float32.
  const auto narrow = static_cast<float>(number(key).value_or(0));
  if (narrow <= 0 || std::isinf(narrow)) refuse(key, "it must be a positive float32 number");
  return *number(key);
}

void Config::expect_text(std::string_view key, std::string_view only) const {
  if (has(key) && text(key) != only) refuse(key, fmt::format("only \"{}\" is supported", only));
}

std::optional<std::string_view> Config::one_of(
    std::string_view key, std::initializer_list<std::string_view> choices) const {
  const std::optional<std::string> value = text(key);
  if (!value) return std::nullopt;
  const auto fold = [](unsigned char letter) { return std::tolower(letter); };
  for (const std::string_view choice : choices) {
    if (std::ranges::equal(*value, choice, {}, fold, fold)) return choice;
  }
  const std::string_view last = *std::rbegin(choices);
  if (choices.size() == 1) refuse(key, fmt::format("only {} is supported", last));
  refuse(key, fmt::format("only {} and {} are supported",
                          fmt::join(choices.begin(), choices.end() - 1, ", "), last));
}

void Config::refuse_other_keys(std::initializer_list<std::string_view> lists) const {
  const std::string known = fmt::format(" {} ", fmt::join(lists, " "));
  for (const std::string& key : keys()) {
    if (key.find(' ') == std::string::npos && known.find(' ' + key + ' ') != std::string::npos) {
      continue;
    }
    refuse(key,
           "Sailfin does not know this key, and it may change what the weights mean; remove it "
           "only if you know that it does not");
  }
}

std::string Config::dump() const { return object_->dump(); }

void Config::refuse(std::string_view key, std::string_view reason) const {
  const auto entry = object_->find(key);
  fail("{}: {}{} is {}, but {}", source_of(key), path_, key,
       entry == object_->end() ? "missing" : shown(*entry), reason);
}

const Json* Config::find(std::string_view key) const {
  const auto entry = object_->find(key);
  return entry == object_->end() || entry->is_null() ? nullptr : &*entry;
}

Config Config::inner(const Json& object, std::string_view key, std::string_view suffix) const {
  Config config(object, source_of(key));
  config.path_ = fmt::format("{}{}{}.", path_, key, suffix);
  return config;
}

std::string Config::source_of(std::string_view key) const {
  return is_overridden(key) ? "--hf-overrides" : source_;
}

Config read_config(const std::filesystem::path& folder, std::string_view overrides) {
  const std::filesystem::path path = folder / "config.json";
  Json object = read_json_object(path);
  lift_sections(object, path.string());
  std::vector<std::string> overridden = apply_overrides(overrides, object);
  return {std::move(object), path.string(), std::move(overridden)};
}

}  // namespace sailfin
