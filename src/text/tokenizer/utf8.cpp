#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "text/tokenizer/categories.h"

namespace sailfin::tokenizing {
namespace {

constexpr std::string_view kReplacementCharacter = "\uFFFD";
constexpr std::size_t kMaxCharacterBytes = 4;
constexpr char kLowestContinuation = '\x80';
constexpr char kHighestContinuation = '\xBF';

bool is_continuation(char byte) { return (byte & '\xC0') == kLowestContinuation; }

/// Whether more bytes could make `bytes` start with a character. A lead byte narrows the range of
/// the byte after it from one end only, so trying both ends is enough.
bool can_be_completed(std::string_view bytes) {
  for (const char filler : {kLowestContinuation, kHighestContinuation}) {
    std::string completed(bytes);
    completed.resize(kMaxCharacterBytes, filler);
    if (first_character(completed).size > 0) return true;
  }
  return false;
}

/// Whether the text starts with as many ASCII characters as a Word has bytes.
template <typename Word>
bool starts_with_ascii(std::string_view text) {
  constexpr auto kHighBits = static_cast<Word>(0x8080'8080'8080'8080);
  Word bytes = kHighBits;
  if (text.size() >= sizeof(bytes)) text.copy(reinterpret_cast<char*>(&bytes), sizeof(bytes));
  return (bytes & kHighBits) == 0;
}

}  // namespace

Character first_character(std::string_view text) {
  if (starts_with_ascii<std::uint8_t>(text)) return {static_cast<char32_t>(text.front()), 1};
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     std::ssize(text), &code);
  if (size <= 0) return {};
  return {static_cast<char32_t>(code), static_cast<std::size_t>(size)};
}

Character last_character(std::string_view text) {
  if (text.empty()) return {};
  std::size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

void append_character(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, kMaxCharacterBytes> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::string to_utf8(char32_t code) {
  std::string text;
  append_character(text, code);
  return text;
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_white_space(first_character(text).code)) {
    text.remove_prefix(first_character(text).size);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_white_space(last_character(text).code)) {
    text.remove_suffix(last_character(text).size);
  }
  return text;
}

bool is_valid_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t size =
        starts_with_ascii<std::uint64_t>(text) ? sizeof(std::uint64_t) : first_character(text).size;
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

bool is_white_space(char32_t code) {
  constexpr char32_t kNextLine = 0x85;
  return (code >= U'\t' && code <= U'\r') || code == kNextLine ||
         in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter_or_number(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO) ||
         in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_separator(char32_t code) {
  return is_white_space(code) || in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

void Utf8Assembler::push(std::string_view bytes, std::string& text) {
  if (unfinished_.empty() && is_valid_utf8(bytes)) {
    text += bytes;
    return;
  }
  for (const char byte : bytes) {
    if (!unfinished_.empty() && !can_be_completed(unfinished_ + byte)) flush(text);
    unfinished_ += byte;
    if (first_character(unfinished_).size > 0) {
      text += unfinished_;
      unfinished_.clear();
    } else if (!can_be_completed(unfinished_)) {
      flush(text);
    }
  }
}

void Utf8Assembler::flush(std::string& text) {
  if (unfinished_.empty()) return;
  const std::size_t count = replaces_each_byte_ ? unfinished_.size() : 1;
  for (std::size_t i = 0; i < count; ++i) text += kReplacementCharacter;
  unfinished_.clear();
}

}  // namespace sailfin::tokenizing
