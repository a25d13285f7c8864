#include "checkpoint/quant/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>

#include "checkpoint/tensors/text_names.h"
#include "core/error.h"

namespace sailfin {
namespace {

PCRE2_SPTR units_of(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

[[noreturn]] void refuse(const std::string& expression, int error) {
  std::array<char, 256> message = {};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  fail("the regular expression '{}' cannot choose layers: {}", expression, message.data());
}

NamePattern under_any_prefix(NamePattern matches) {
  return [matches = std::move(matches)](const std::string& module) {
    return std::ranges::any_of(with_text_prefixes(module), matches);
  };
}

NamePattern regex(const std::string& expression, std::uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(units_of(expression), expression.size(), options, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) refuse(expression, error);
  const NamePattern matches = [code,
                               expression = std::string(expression)](const std::string& module) {
    pcre2_match_data* match = pcre2_match_data_create(1, nullptr);
    const int result =
        pcre2_match(code.get(), units_of(module), module.size(), 0, 0, match, nullptr);
    pcre2_match_data_free(match);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) refuse(expression, result);
    return result >= 0;
  };
  // One that lists what a name must not start with would otherwise match everything.
  return mentions_text_prefix(expression) ? under_any_prefix(matches) : matches;
}

}  // namespace

NamePattern exact_name(std::string name) {
  return under_any_prefix(
      [name = std::move(name)](const std::string& module) { return module == name; });
}

NamePattern name_or_parent(std::string name) {
  return under_any_prefix([prefix = std::move(name) + "."](const std::string& module) {
    return (module + ".").starts_with(prefix);
  });
}

NamePattern glob(std::string pattern) {
  return under_any_prefix([pattern = std::move(pattern)](const std::string& module) {
    return fnmatch(pattern.c_str(), module.c_str(), FNM_NOESCAPE) == 0;
  });
}

NamePattern regex_at_start(const std::string& expression) {
  return regex(expression, PCRE2_ANCHORED);
}

NamePattern regex_anywhere(const std::string& expression) { return regex(expression, 0); }

}  // namespace sailfin
