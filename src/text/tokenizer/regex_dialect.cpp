#include "text/tokenizer/regex_dialect.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSharedEscapes = "AzZdDfnrt";
constexpr std::array kSharedGroups = {"(?:"sv,  "(?i:"sv, "(?="sv, "(?!"sv,
                                      "(?<="sv, "(?<!"sv, "(?>"sv};
// Oniguruma reads these as set operations inside a class, and as repeats outside one.
constexpr std::array kClassTraps = {"["sv, "&&"sv};
constexpr std::array kRepeatTraps = {"}+"sv, "}?"sv, "{,"sv};
// fancy-regex has two more set operations, and escapes of its own for the ends of words and texts.
constexpr std::array kFancyClassTraps = {"--"sv, "~~"sv};
constexpr std::string_view kFancyEscapes = "<>Z";

class Translator {
 public:
  Translator(std::string_view expression, RegexDialect dialect)
      : rest_(expression), is_fancy_(dialect == RegexDialect::kFancyRegex) {}

  std::string run() {
    while (!rest_.empty()) {
      if (rest_.starts_with('\\')) {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        operator_or_literal();
      }
    }
    return std::move(result_);
  }

 private:
  void escape() {
    take(1);
    const std::string_view name = take(first_character(rest_).size);
    if (name == "s" || name == "S") {
      // PCRE2's \s also takes U+180E.
      result_ += name == "s" ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (name == "u") {
      result_ += fmt::format(R"(\x{{{}}})", take_hex_digits());
    } else if ((name == "p" || name == "P") && rest_.starts_with('{')) {
      result_ += fmt::format(R"(\{}{{{}}})", name, property(take_braced()));
    } else if (name == "x" && rest_.starts_with('{')) {
      result_ += fmt::format(R"(\x{{{}}})", take_braced());
    } else if (is_shared_escape(name) &&
               !(is_fancy_ && kFancyEscapes.find(name) != std::string_view::npos)) {
      result_ += fmt::format(R"(\{})", name);
    } else {
      fail(R"(\{} is not supported)", name);
    }
  }

  void class_member() {
    const auto refuse = [&](std::string_view trap) {
      if (rest_.starts_with(trap)) fail("{} inside a character class is not supported", trap);
    };
    std::ranges::for_each(kClassTraps, refuse);
    if (is_fancy_) std::ranges::for_each(kFancyClassTraps, refuse);
    in_class_ = !rest_.starts_with(']');
    result_ += take(1);
  }

  void operator_or_literal() {
    const auto is_next = [&](std::string_view text) { return rest_.starts_with(text); };
    if (is_fancy_ && (is_next("^") || is_next("$"))) {
      // They mean the ends of the text, not those of a line.
      result_ += take(1) == "^" ? R"(\A)" : R"(\z)";
      return;
    }
    for (const std::string_view trap : kRepeatTraps) {
      // In fancy-regex these are possessive and lazy, as in PCRE2.
      if (is_fancy_ && trap.starts_with('}')) continue;
      if (is_next(trap)) fail("a repeat with {} is not supported", trap);
    }
    if ((is_next("(?") || is_next("(*")) && std::ranges::none_of(kSharedGroups, is_next)) {
      fail("a group with a name, or with options other than (?i:...), is not supported");
    }
    in_class_ = is_next("[");
    result_ += take(1);
  }

  static bool is_shared_escape(std::string_view name) {
    return name.size() != 1 || std::isalnum(static_cast<unsigned char>(name.front())) == 0 ||
           kSharedEscapes.find(name) != std::string_view::npos;
  }

  /// Short names are general categories. PCRE2 takes a bare script to include its extensions.
  static std::string property(std::string_view name) {
    return fmt::format("{}{}", name.size() > 2 ? "script:" : "", name);
  }

  /// Anything else could close the brace, and bring in what only PCRE2 reads, such as \C.
  std::string_view take_hex_digits() {
    constexpr std::size_t kCount = 4;
    const std::string_view digits = take(kCount);
    const auto is_hex = [](unsigned char byte) { return std::isxdigit(byte) != 0; };
    if (digits.size() < kCount || !std::ranges::all_of(digits, is_hex)) {
      fail(R"(\u needs four hexadecimal digits)");
    }
    return digits;
  }

  std::string_view take_braced() {
    take(1);
    const std::string_view inside = take(rest_.find('}'));
    if (take(1).empty()) fail("a brace is not closed");
    return inside;
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  bool is_fancy_;
  std::string result_;
  bool in_class_ = false;
};

}  // namespace

std::string to_pcre2(std::string_view expression, RegexDialect dialect) {
  return Translator(expression, dialect).run();
}

}  // namespace sailfin::tokenizing
