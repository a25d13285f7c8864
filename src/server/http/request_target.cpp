#include "server/http/request_target.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace sailfin {
namespace {

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view digits = text.substr(i + 1, 2);
    unsigned char byte = 0;
    const bool is_escape =
        text[i] == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    decoded += is_escape ? static_cast<char>(byte) : text[i];
    if (is_escape) i += 2;
  }
  return decoded;
}

}  // namespace

RequestTarget parse_target(std::string_view target) {
  target = target.substr(0, target.find_first_of("?#"));
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (!std::ranges::equal(target.substr(0, scheme.size()), scheme, {}, lower)) continue;
    target.remove_prefix(scheme.size());
    const std::size_t slash = std::min(target.find('/'), target.size());
    return {.authority = std::string(target.substr(0, slash)),
            .path = slash == target.size() ? "/" : percent_decoded(target.substr(slash))};
  }
  return {.path = percent_decoded(target)};
}

std::string without_spare_slashes(std::string_view path) {
  std::string plain;
  for (const char letter : path) {
    if (letter != '/' || !plain.ends_with('/')) plain += letter;
  }
  if (plain.size() > 1 && plain.ends_with('/')) plain.pop_back();
  return plain;
}

}  // namespace sailfin
