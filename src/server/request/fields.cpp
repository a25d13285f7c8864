#include "server/request/fields.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "server/json_text.h"

namespace sailfin {
namespace {

/// Up to here a double holds every integer exactly.
constexpr double kLargestExactInteger = 0x1p53;

/// Nothing unless `value` is a whole number that fits. Some clients write 5 as 5.0.
template <typename Integer>
std::optional<Integer> to_integer(const Json& value) {
  const auto narrow = [](auto wide) {
    return std::in_range<Integer>(wide) ? std::optional(static_cast<Integer>(wide)) : std::nullopt;
  };
  if (value.is_number_unsigned()) return narrow(value.get<std::uint64_t>());
  if (value.is_number_integer()) return narrow(value.get<std::int64_t>());
  if (!value.is_number_float()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::trunc(real) || std::abs(real) > kLargestExactInteger) return std::nullopt;
  return narrow(static_cast<std::int64_t>(real));
}

std::string describe(const Json& value) {
  if (value.is_string()) return "a string";
  if (value.is_array()) return value.empty() ? "an empty array" : "an array";
  return value.is_object() ? "an object" : to_text(value);
}

}  // namespace

Json parse_body(std::string_view body) {
  Json value;
  try {
    value = parse_json(body, "the request body");
  } catch (const Error& error) {
    throw RequestError("", error.what());
  }
  if (!value.is_object()) reject("", "the request body must be an object, not {}", describe(value));
  return value;
}

void reject_type(const std::string& field, std::string_view expected, const Json& value) {
  reject(field, "{} must be {}, not {}", field, expected, describe(value));
}

std::vector<TokenId> to_token_ids(const Json& value, const std::string& field) {
  if (!value.is_array()) reject_type(field, "an array of token ids", value);
  std::vector<TokenId> tokens;
  tokens.reserve(value.size());
  for (const Json& item : value) {
    const std::optional<TokenId> token = to_integer<TokenId>(item);
    if (!token) reject(field, "{} holds {}, which is not a token id", field, describe(item));
    tokens.push_back(*token);
  }
  return tokens;
}

Fields::Fields(const Json& object, std::string prefix)
    : object_(object), prefix_(std::move(prefix)) {}

const Json* Fields::find(std::string_view key) const {
  const auto entry = object_.find(key);
  return entry == object_.end() || entry->is_null() ? nullptr : &*entry;
}

const Json& Fields::required(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) reject(name_of(key), "{} is required", name_of(key));
  return *value;
}

std::optional<bool> Fields::boolean(std::string_view key) const {
  const Json* value = find_of_type(key, &Json::is_boolean, "true or false");
  return value == nullptr ? std::nullopt : std::optional(value->get<bool>());
}

std::optional<std::int64_t> Fields::integer(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  const std::optional<std::int64_t> whole = to_integer<std::int64_t>(*value);
  if (!whole) reject_type(name_of(key), "a signed 64-bit integer", *value);
  return whole;
}

std::optional<double> Fields::number(std::string_view key) const {
  const Json* value = find_of_type(key, &Json::is_number, "a number");
  return value == nullptr ? std::nullopt : std::optional(value->get<double>());
}

std::optional<std::string> Fields::text(std::string_view key) const {
  const Json* value = find_of_type(key, &Json::is_string, "a string");
  return value == nullptr ? std::nullopt : std::optional(value->get<std::string>());
}

const Json* Fields::object(std::string_view key) const {
  return find_of_type(key, &Json::is_object, "an object");
}

std::vector<std::string> Fields::texts(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (value->is_string()) return {value->get<std::string>()};
  const std::string name = name_of(key);
  if (!value->is_array()) reject_type(name, "a string or an array of strings", *value);
  std::vector<std::string> strings;
  for (const Json& item : *value) {
    if (!item.is_string()) reject(name, "{} holds {}, which is not a string", name, describe(item));
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::vector<TokenId> Fields::token_ids(std::string_view key) const {
  const Json* value = find(key);
  return value == nullptr ? std::vector<TokenId>() : to_token_ids(*value, name_of(key));
}

std::map<TokenId, double> Fields::numbers_by_token(std::string_view key) const {
  const Json* value = object(key);
  if (value == nullptr) return {};
  const std::string name = name_of(key);
  std::map<TokenId, double> numbers;
  for (const auto& [digits, item] : value->get_ref<const Json::object_t&>()) {
    TokenId token = 0;
    const char* end = digits.data() + digits.size();
    if (const auto parsed = std::from_chars(digits.data(), end, token);
        parsed.ec != std::errc() || parsed.ptr != end) {
      reject(name, "{} has the key '{:.40}', which is not a token id", name, digits);
    }
    if (!item.is_number()) reject(name, "{} holds {}, which is not a number", name, describe(item));
    numbers[token] = item.get<double>();
  }
  return numbers;
}

std::string Fields::name_of(std::string_view key) const { return prefix_ + std::string(key); }

const Json* Fields::find_of_type(std::string_view key, bool (Json::*has_type)() const,
                                 std::string_view expected) const {
  const Json* value = find(key);
  if (value != nullptr && !(value->*has_type)()) reject_type(name_of(key), expected, *value);
  return value;
}

}  // namespace sailfin
