#include "cli/terminal/printable.h"

#include <algorithm>

#include "text/tokenizer/utf8.h"

namespace sailfin::terminal {
namespace {

constexpr char32_t kFirstControlPicture = U'\u2400';
constexpr char32_t kReplacement = U'\uFFFD';

char32_t shown_as(char32_t code) {
  if (code == '\n' || code == '\t') return code;
  if (code < ' ') return kFirstControlPicture + code;
  return code >= U'\x7F' && code <= U'\x9F' ? kReplacement : code;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, size] = tokenizing::first_character(text);
    text.remove_prefix(std::max<std::size_t>(size, 1));
    if (code != '\r') tokenizing::append_character(shown, size > 0 ? shown_as(code) : kReplacement);
  }
  return shown;
}

}  // namespace sailfin::terminal
