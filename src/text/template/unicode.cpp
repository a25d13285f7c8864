#include "text/template/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "text/template/sandbox.h"

namespace sailfin::jinja {
namespace {

constexpr std::size_t kMaxUtf8Bytes = 4;
constexpr int kAsciiCodes = 128;
constexpr std::size_t kMaxCaseExpansion = 3;
// Decoding a character and looking it up is this many times slower than copying it.
constexpr std::size_t kDecodingCost = 16;

bool starts_code_point(char byte) {
  constexpr unsigned kTagMask = 0xC0;
  constexpr unsigned kContinuationTag = 0x80;
  return (static_cast<unsigned char>(byte) & kTagMask) != kContinuationTag;
}

/// The code point's length in bytes; negative if it is malformed.
utf8proc_ssize_t read_code_point(std::string_view text, utf8proc_int32_t& code_point) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                          static_cast<utf8proc_ssize_t>(text.size()), &code_point);
}

char32_t pop_back(std::string_view& text) {
  std::size_t start = text.size() - 1;
  while (!starts_code_point(text[start])) --start;
  std::string_view last = text.substr(start);
  text.remove_suffix(last.size());
  return pop_front(last);
}

bool in_categories(char32_t code_point, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
  return first <= category && category <= last;
}

bool is_cased(char32_t code_point) {
  return in_categories(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

template <typename Predicate>
std::string_view strip_if(std::string_view text, Side side, Predicate is_stripped) {
  const std::size_t size = text.size();
  if (side != Side::kRight) {
    for (auto rest = text; !rest.empty() && is_stripped(pop_front(rest));) text = rest;
  }
  if (side != Side::kLeft) {
    for (auto rest = text; !rest.empty() && is_stripped(pop_back(rest));) text = rest;
  }
  Sandbox::spend_bytes((size - text.size()) * kDecodingCost);
  return text;
}

/// utf8proc maps case one to one. The letters that grow, such as ß, grow the same way when folded.
std::u32string expanded(char32_t letter) {
  if (!in_categories(letter, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL)) return {letter};
  std::array<utf8proc_int32_t, kMaxCaseExpansion> folded{};
  const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(letter), folded.data(),
                                             folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1) return {letter};
  return {folded.begin(), folded.begin() + count};
}

std::u32string upper_at(std::u32string_view text, std::size_t index) {
  std::u32string letters = expanded(text[index]);
  for (char32_t& letter : letters) letter = utf8proc_toupper(static_cast<utf8proc_int32_t>(letter));
  return letters;
}

std::u32string title_at(std::u32string_view text, std::size_t index) {
  std::u32string letters = expanded(text[index]);
  letters[0] = utf8proc_totitle(static_cast<utf8proc_int32_t>(letters[0]));
  return letters;
}

std::u32string lower_at(std::u32string_view text, std::size_t index) {
  if (text[index] == U'İ') return U"i\u0307";
  const bool ends_word = index > 0 && is_cased(text[index - 1]) &&
                         (index + 1 == text.size() || !is_cased(text[index + 1]));
  if (text[index] == U'Σ' && ends_word) return U"ς";
  return {static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(text[index])))};
}

template <typename Mapping>
std::string map_case(std::string_view text, Mapping mapping) {
  const std::u32string code_points = decode(text);
  Sandbox::spend_steps(code_points.size());
  std::string result;
  for (std::size_t i = 0; i < code_points.size(); ++i) result += encode(mapping(code_points, i));
  return result;
}

}  // namespace

bool is_valid_utf8(std::string_view text) {
  while (!text.empty()) {
    utf8proc_int32_t code_point = 0;
    const auto bytes = read_code_point(text, code_point);
    if (bytes < 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::size_t count_code_points(std::string_view text) {
  Sandbox::spend_bytes(text.size());
  return std::ranges::count_if(text, starts_code_point);
}

std::size_t byte_offset(std::string_view text, std::size_t index) {
  std::size_t offset = 0;
  for (; offset < text.size(); ++offset) {
    if (starts_code_point(text[offset]) && index-- == 0) break;
  }
  Sandbox::spend_bytes(offset);
  return offset;
}

char32_t pop_front(std::string_view& text) {
  utf8proc_int32_t code_point = text.empty() ? 0 : static_cast<unsigned char>(text.front());
  const bool is_ascii = code_point > 0 && code_point < kAsciiCodes;
  text.remove_prefix(is_ascii ? 1 : read_code_point(text, code_point));
  return static_cast<char32_t>(code_point);
}

std::u32string decode(std::string_view text) {
  Sandbox::spend_bytes(text.size() * kDecodingCost);
  std::u32string code_points;
  while (!text.empty()) code_points += pop_front(text);
  return code_points;
}

std::string encode(char32_t code_point) {
  std::array<utf8proc_uint8_t, kMaxUtf8Bytes> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string encode(std::u32string_view code_points) {
  std::string text;
  for (const char32_t code_point : code_points) text += encode(code_point);
  return text;
}

bool is_space(char32_t code_point) {
  if (code_point > ' ' && code_point < kAsciiCodes) return false;
  constexpr std::u32string_view kSpacingControls = U"\t\n\v\f\r\x1c\x1d\x1e\x1f\x85";
  return kSpacingControls.find(code_point) != std::u32string_view::npos ||
         in_categories(code_point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t code_point) {
  return in_categories(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code_point) {
  return in_categories(code_point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_letter_or_number(char32_t code_point) {
  return is_letter(code_point) ||
         in_categories(code_point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_printable(char32_t code_point) {
  return code_point == ' ' || in_categories(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::string_view strip(std::string_view text, Side side) { return strip_if(text, side, is_space); }

std::string_view strip(std::string_view text, Side side, std::string_view characters) {
  std::u32string sorted = decode(characters);
  Sandbox::spend_steps(sorted.size());
  std::ranges::sort(sorted);
  return strip_if(text, side, [&](char32_t c) { return std::ranges::binary_search(sorted, c); });
}

std::size_t search(std::string_view text, std::string_view part, std::size_t from) {
  if (from > text.size()) return std::string_view::npos;
  const auto* match = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const std::size_t stop = match != nullptr ? match - text.data() : text.size();
  Sandbox::spend_bytes(stop - from + part.size());
  return match != nullptr ? stop : std::string_view::npos;
}

std::string_view pop_line(std::string_view& text, bool keep_end) {
  constexpr std::u32string_view kLineBreaks = U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029";
  const std::string_view whole = text;
  std::size_t length = 0;
  while (!text.empty()) {
    const char32_t code_point = pop_front(text);
    if (code_point == '\r' && text.starts_with('\n')) text.remove_prefix(1);
    if (kLineBreaks.find(code_point) != std::u32string_view::npos) break;
    length = whole.size() - text.size();
  }
  Sandbox::spend_bytes(length * kDecodingCost);
  return whole.substr(0, keep_end ? whole.size() - text.size() : length);
}

std::string to_upper(std::string_view text) { return map_case(text, upper_at); }

std::string to_lower(std::string_view text) { return map_case(text, lower_at); }

std::string to_capitalized(std::string_view text) {
  return map_case(text, [](std::u32string_view all, std::size_t i) {
    return i == 0 ? title_at(all, i) : lower_at(all, i);
  });
}

std::string to_title(std::string_view text) {
  return map_case(text, [](std::u32string_view all, std::size_t i) {
    return i > 0 && is_cased(all[i - 1]) ? lower_at(all, i) : title_at(all, i);
  });
}

}  // namespace sailfin::jinja
