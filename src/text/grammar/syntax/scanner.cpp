#include "text/grammar/syntax/scanner.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

#include "text/tokenizer/utf8.h"

namespace sailfin::grammar {

Scanner::Scanner(std::string_view source) : source_(source), rest_(source) {
  if (!tokenizing::is_valid_utf8(source)) fail("it is not valid UTF-8");
}

bool Scanner::take(std::string_view text) {
  if (!sees(text)) return false;
  rest_.remove_prefix(text.size());
  return true;
}

void Scanner::expect(std::string_view text) {
  if (!take(text)) refuse("{} is missing", text);
}

std::string_view Scanner::take_any_of(std::string_view characters) {
  const std::string_view taken = rest_.substr(0, rest_.find_first_not_of(characters));
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string_view Scanner::take_until(std::string_view end) {
  const std::string_view taken = rest_.substr(0, rest_.find(end));
  rest_.remove_prefix(taken.size());
  return taken;
}

Symbol Scanner::take_character() {
  if (at_end()) refuse("it ends too soon");
  const tokenizing::Character character = tokenizing::first_character(rest_);
  rest_.remove_prefix(character.size);
  return character.code;
}

std::optional<Count> Scanner::take_count() {
  const std::string_view digits = take_any_of("0123456789");
  if (digits.empty()) return std::nullopt;
  Count count = kUnbounded;
  std::from_chars(digits.begin(), digits.end(), count);
  return std::min(count, kUnbounded - 1);
}

Symbol Scanner::take_hex(std::size_t least_digits, std::size_t most_digits) {
  const std::string_view digits = rest_.substr(0, most_digits);
  Symbol code = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, 16);
  const std::size_t taken = end - digits.begin();
  if (error != std::errc() || taken < least_digits || code > kLastCodePoint) {
    refuse("the escape is no character's number in hexadecimal");
  }
  rest_.remove_prefix(taken);
  return code;
}

std::optional<Bounds> Scanner::take_quantifier() {
  if (take("?")) return Bounds{0, 1};
  if (take("*")) return Bounds{0, kUnbounded};
  if (take("+")) return Bounds{1, kUnbounded};
  Scanner ahead = *this;
  const auto take_padded_count = [&ahead] {
    ahead.take_any_of(" ");
    const std::optional<Count> count = ahead.take_count();
    ahead.take_any_of(" ");
    return count;
  };
  if (!ahead.take("{")) return std::nullopt;
  const std::optional<Count> least = take_padded_count();
  const std::optional<Count> most = ahead.take(",") ? take_padded_count() : least;
  if (!ahead.take("}") || (!least && !most)) return std::nullopt;
  const Bounds bounds = {least.value_or(0), most.value_or(kUnbounded)};
  if (bounds.least > bounds.most) refuse("the counts of a repeat are out of order");
  *this = ahead;
  return bounds;
}

Json Scanner::take_json() {
  std::size_t size = 0;
  int depth = 0;
  bool is_in_string = false;
  while (size < rest_.size() && (size == 0 || depth > 0 || is_in_string)) {
    const char next = rest_[size++];
    if (next == '\\') ++size;
    if (next == '"') is_in_string = !is_in_string;
    if (!is_in_string) depth += (next == '{' ? 1 : 0) - (next == '}' ? 1 : 0);
  }
  const std::string_view text = rest_.substr(0, size);
  try {
    Json value = parse_json(text, "a literal");
    if (!value.is_string() && !value.is_object()) fail("a string or an object is missing");
    rest_.remove_prefix(text.size());
    return value;
  } catch (const Error& error) {
    refuse("{}", error.what());
  }
}

std::string Scanner::place() const {
  const std::string_view before = source_.substr(0, source_.size() - rest_.size());
  const std::size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  if (source_.find('\n') == std::string_view::npos) return fmt::format("column {}", column);
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1, column);
}

}  // namespace sailfin::grammar
