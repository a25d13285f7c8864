#include "server/http/request_target.h"

#include <algorithm>

#include "core/ascii.h"
#include "core/percent_encoding.h"

namespace sailfin {

RequestTarget parse_target(std::string_view target) {
  target = target.substr(0, target.find_first_of("?#"));
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (lower_case(target.substr(0, scheme.size())) != scheme) continue;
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
