#include "core/environment.h"

#include <charconv>

#include "core/error.h"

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
  int count = 0;
  const char* const last = text->data() + text->size();
  const auto [end, error] = std::from_chars(text->data(), last, count);
  if (error != std::errc() || end != last || count < 0) {
    fail("{} is '{}'; set it to a whole number that is not negative", name, *text);
  }
  return count;
}

}  // namespace sailfin
