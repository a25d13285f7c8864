#include "cache/cache_scope.h"

#include <fmt/core.h>

#include "core/parse_number.h"

namespace sailfin {
namespace {

/// Starts "@ID:LENGTH:NAME", which the salt follows.
constexpr char kMark = '@';

std::int64_t take_number(std::string_view& text) {
  const std::size_t colon = text.find(':');
  const std::int64_t number = parse_number<std::int64_t>(text.substr(0, colon)).value();
  text.remove_prefix(colon + 1);
  return number;
}

}  // namespace

CacheScope CacheScope::parse(std::string_view text) {
  if (!text.starts_with(kMark)) return {.salt = text};
  text.remove_prefix(1);
  const std::int64_t id = take_number(text);
  const std::int64_t length = take_number(text);
  return {.salt = text.substr(length), .lora_id = id, .lora_name = text.substr(0, length)};
}

std::string CacheScope::text() const {
  if (lora_id == 0 && !salt.starts_with(kMark)) return std::string(salt);
  return fmt::format("{}{}:{}:{}{}", kMark, lora_id, lora_name.size(), lora_name, salt);
}

}  // namespace sailfin
