#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace sailfin {

/// Nothing unless all of `text` is a decimal number that fits the type.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

/// The same for a number of at least 0.
template <typename Number>
std::optional<Number> parse_non_negative(std::string_view text) {
  const std::optional<Number> number = parse_number<Number>(text);
  return number && *number >= 0 ? number : std::nullopt;
}

}  // namespace sailfin
