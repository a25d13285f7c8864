#include "checkpoint/config/config.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

#include "checkpoint/config/overrides.h"
#include "core/ascii.h"

namespace sailfin {
namespace {

/// Sums and differences of a few such integers cannot overflow.
constexpr std::int64_t kLargestInteger = std::int64_t{1} << 53;

bool is_integer(const Json& value) {
  const std::optional<std::int64_t> whole = whole_number(value);
  return whole && *whole >= -kLargestInteger && *whole <= kLargestInteger;
}

}  // namespace

Config::Config(Json object, std::string source, std::vector<std::string> overridden)
    : object_(JsonField::of_file(std::move(object), std::move(source))),
      overridden_(std::move(overridden)) {}

bool Config::mentions(std::string_view key) const { return object_.json().contains(key); }

bool Config::has(std::string_view key) const { return object_[key].is_present(); }

bool Config::is_overridden(std::string_view key) const {
  return std::ranges::find(overridden_, key) != overridden_.end();
}

bool Config::is_set(std::string_view key) const {
  const Json* value = object_.find(key);
  return value != nullptr && !value->empty() && *value != false;
}

bool Config::equals(std::string_view key, double number) const {
  return has(key) && *object_.find(key) == number;
}

std::string_view Config::spelling(std::string_view key, std::string_view other) const {
  if (is_overridden(key) != is_overridden(other)) return is_overridden(key) ? key : other;
  return has(key) || !has(other) ? key : other;
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& [key, value] : object_.json().items()) {
    if (!value.is_null()) names.push_back(key);
  }
  return names;
}

std::optional<bool> Config::flag(std::string_view key) const { return holder_of(key).boolean(key); }

std::optional<std::int64_t> Config::integer(std::string_view key) const {
  if (has(key)) field(key).require(is_integer(*object_.find(key)), "an integer");
  return object_.integer(key);
}

std::optional<std::int32_t> Config::count(std::string_view key, std::int32_t most) const {
  if (!has(key)) return std::nullopt;
  return required_count(key, most);
}

std::optional<double> Config::number(std::string_view key) const {
  return holder_of(key).number(key);
}

std::optional<double> Config::positive_number(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  return required_positive_number(key);
}

std::optional<std::string> Config::text(std::string_view key) const {
  return holder_of(key).text(key);
}

std::optional<std::vector<std::string>> Config::texts(std::string_view key) const {
  const Json* value = object_.find(key);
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
  for (const Json& list : *object_.find(key)) {
    for (const Json& item : list) {
      if (!item.is_string()) refuse(key, "it must be a string or a list of strings");
      found.push_back(item.get<std::string>());
    }
  }
  return found;
}

bool Config::is_text(std::string_view key) const { return object_[key].is_text(); }

bool Config::is_list(std::string_view key) const { return object_[key].is_array(); }

std::optional<std::vector<double>> Config::numbers(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  if (!is_list(key)) return std::vector{*number(key)};
  std::vector<double> values;
  for (const JsonField& item : field(key).items()) values.push_back(item.number());
  return values;
}

std::optional<std::vector<std::int64_t>> Config::integers(std::string_view key) const {
  const Json* value = object_.find(key);
  if (value == nullptr) return std::nullopt;
  if (is_integer(*value)) return std::vector{value->get<std::int64_t>()};
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_integer)) {
    refuse(key, "it must be an integer or a list of integers");
  }
  return value->get<std::vector<std::int64_t>>();
}

std::optional<Config> Config::section(std::string_view key) const {
  if (!is_set(key)) return std::nullopt;
  const JsonField value = field(key);
  value.require(value.is_object(), "an object");
  return Config(value);
}

std::vector<std::pair<std::string, std::optional<Config>>> Config::sections_in(
    std::string_view key) const {
  const std::optional<Config> outer = section(key);
  if (!outer) return {};
  std::vector<std::pair<std::string, std::optional<Config>>> members;
  for (const auto& [name, value] : outer->object_.members()) {
    if (!value.is_present()) continue;
    const bool is_filled = value.is_object() && !value.json().empty();
    members.emplace_back(name, is_filled ? Config(value) : outer->section(name));
  }
  return members;
}

std::vector<Config> Config::sections(std::string_view key) const {
  if (!is_set(key)) return {};
  const JsonField value = field(key);
  if (!value.is_array()) return {*section(key)};
  std::vector<Config> list;
  for (const JsonField& item : value.items()) {
    value.require(item.is_object(), "a list of objects");
    list.push_back(Config(item));
  }
  return list;
}

std::int32_t Config::required_count(std::string_view key, std::int32_t most) const {
  return static_cast<std::int32_t>(field(key).integer(1, most));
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
  for (const std::string_view choice : choices) {
    if (lower_case(*value) == lower_case(choice)) return choice;
  }
  const std::string_view last = *std::rbegin(choices);
  if (choices.size() == 1) refuse(key, fmt::format("only {} is supported", last));
  refuse(key, fmt::format("only {} and {} are supported",
                          fmt::join(choices.begin(), choices.end() - 1, ", "), last));
}

void Config::refuse_other_keys(std::initializer_list<std::string_view> lists) const {
  if (const std::optional<std::string_view> key = object_.unknown_key(lists)) {
    refuse(*key,
           "Sailfin does not know this key, and it may change what the weights mean; remove it "
           "only if you know that it does not");
  }
}

std::string Config::dump() const { return object_.json().dump(); }

void Config::refuse(std::string_view key, std::string_view reason) const {
  field(key).refuse_value(reason);
}

JsonField Config::holder_of(std::string_view key) const {
  return is_overridden(key) ? object_.from_file("--hf-overrides") : object_;
}

Config read_config(const std::filesystem::path& folder, std::string_view overrides) {
  const std::filesystem::path path = folder / "config.json";
  Json object = read_json_object(path);
  lift_sections(object, path.string());
  std::vector<std::string> overridden = apply_overrides(overrides, object);
  return {std::move(object), path.string(), std::move(overridden)};
}

}  // namespace sailfin
