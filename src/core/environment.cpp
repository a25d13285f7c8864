#include "core/environment.h"

#include "core/error.h"
#include "core/parse_number.h"

namespace sailfin {

std::optional<bool> environment_flag(const char* name) {
  const std::optional<std::string> text = environment_variable(name);
  if (!text) return std::nullopt;
  if (text == "1" || text == "true" || text == "True") return true;
  if (text == "0" || text == "false" || text == "False") return false;
  fail("{} is '{}'; set it to 0 or 1", name, *text);
}

std::optional<int> environment_count(const char* name) {
  const std::optional<std::string> text = environment_variable(name);
  if (!text) return std::nullopt;
  const std::optional<int> count = parse_non_negative<int>(*text);
  if (!count) fail("{} is '{}'; set it to a whole number that is not negative", name, *text);
  return count;
}

}  // namespace sailfin
