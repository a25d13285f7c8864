#include "server/request/fields.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <utility>

#include "core/error.h"
#include "core/parse_number.h"

namespace sailfin {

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

std::vector<TokenId> read_token_ids(const JsonField& field) {
  if (!field.is_present()) return {};
  field.require(field.is_array(), "an array of token ids");
  std::vector<TokenId> tokens;
  tokens.reserve(field.size());
  for (const Json& item : field.json().get_ref<const Json::array_t&>()) {
    // A prompt can have 100,000 of these, and the general way takes ten times as long.
    if (const auto* plain = item.get_ptr<const Json::number_unsigned_t*>();
        plain != nullptr && std::in_range<TokenId>(*plain)) {
      tokens.push_back(static_cast<TokenId>(*plain));
      continue;
    }
    const std::optional<std::int64_t> token = whole_number(item);
    if (!token || !std::in_range<TokenId>(*token)) {
      field.refuse(fmt::format("holds {}, which is not a token id", describe(item)));
    }
    tokens.push_back(static_cast<TokenId>(*token));
  }
  return tokens;
}

std::map<TokenId, double> read_numbers_by_token(const JsonField& field) {
  if (!field.is_present()) return {};
  field.require(field.is_object(), "an object");
  constexpr std::size_t kMostShown = 8;
  std::map<TokenId, double> numbers;
  std::vector<std::string> bad_keys;
  for (const auto& [digits, item] : field.json().get_ref<const Json::object_t&>()) {
    const std::optional<TokenId> token = parse_number<TokenId>(digits);
    if (!token) {
      if (bad_keys.size() < kMostShown) bad_keys.push_back(fmt::format("'{:.40}'", digits));
      continue;
    }
    if (!item.is_number()) {
      field.refuse(fmt::format("holds {}, which is not a number", describe(item)));
    }
    numbers[*token] = item.get<double>();
  }
  if (!bad_keys.empty()) {
    field.refuse(fmt::format("has keys that are not token ids: {}", fmt::join(bad_keys, ", ")));
  }
  return numbers;
}

std::vector<std::string> read_stop_strings(const JsonField& fields, const char* name) {
  // Compiled for matching, a stop string takes dozens of times its own size.
  constexpr std::size_t kMostBytes = 1 << 16;
  std::vector<std::string> stops = fields.texts(name);
  std::size_t bytes = 0;
  for (const std::string& stop : stops) bytes += stop.size();
  if (bytes > kMostBytes) {
    reject(name, "{} has {} bytes of text, but may have at most {}", name, bytes, kMostBytes);
  }
  return stops;
}

}  // namespace sailfin
