#include "text/grammar/syntax/character_classes.h"

#include <utf8proc.h>

#include <cctype>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "sailfin/error.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::grammar {
namespace {

constexpr Symbol kLastAscii = 0x7F;

/// As PCRE2 has it. Empty if it has what no name has.
std::string short_name(std::string_view name) {
  static const std::map<std::string, std::string> kCategories = {
      {"letter", "l"},       {"casedletter", "lc"}, {"lowercaseletter", "ll"},
      {"otherletter", "lo"}, {"mark", "m"},         {"uppercaseletter", "lu"},
      {"number", "n"},       {"digit", "nd"},       {"decimalnumber", "nd"},
      {"punctuation", "p"},  {"symbol", "s"},       {"currencysymbol", "sc"},
      {"separator", "z"},    {"control", "cc"},     {"spaceseparator", "zs"},
  };
  std::string plain;
  for (const unsigned char letter : name) {
    if (letter == ' ' || letter == '_' || letter == '-') continue;
    if (std::isalnum(letter) == 0 && letter != '=' && letter != '&') return {};
    plain += static_cast<char>(std::tolower(letter));
  }
  for (const std::string_view prefix : {"gc=", "generalcategory="}) {
    if (plain.starts_with(prefix)) plain.erase(0, prefix.size());
  }
  const auto category = kCategories.find(plain);
  return category != kCategories.end() ? category->second : plain;
}

/// PCRE2 has the tables, but tells only what matches.
SymbolSet characters_with(const std::string& property) {
  const auto run = tokenizing::Pattern::regex("\\p{" + property + "}++");
  std::string all;
  for (const auto& [first, last] : SymbolSet::unicode().ranges()) {
    for (Symbol code = first; code <= last; ++code) tokenizing::append_character(all, code);
  }
  std::vector<SymbolRange> ranges;
  for (const auto& [text, is_match] : run.segments(all)) {
    if (!is_match) continue;
    ranges.push_back(
        {tokenizing::first_character(text).code, tokenizing::last_character(text).code});
  }
  return SymbolSet(std::move(ranges));
}

std::vector<std::pair<Symbol, Symbol>> find_case_pairs() {
  constexpr Symbol kLastCased = 0x1E9FF;
  std::vector<std::pair<Symbol, Symbol>> pairs;
  for (Symbol code = 0; code <= kLastCased; ++code) {
    const Symbol upper = utf8proc_toupper(static_cast<utf8proc_int32_t>(code));
    // As in ECMAScript, no other letter is a case of an ASCII one.
    if (upper != code && (upper <= kLastAscii) == (code <= kLastAscii)) {
      pairs.emplace_back(code, upper);
    }
  }
  return pairs;
}

}  // namespace

std::optional<SymbolSet> shorthand_class(char letter) {
  switch (letter) {
    case 'd':
      return SymbolSet{{'0', '9'}};
    case 'w':
      return SymbolSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    case 's':
      return SymbolSet{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                       {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                       {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    case 'D':
    case 'W':
    case 'S':
      return SymbolSet::unicode() - *shorthand_class(static_cast<char>(std::tolower(letter)));
    default:
      return std::nullopt;
  }
}

std::optional<SymbolSet> wide_shorthand_class(char letter) {
  switch (letter) {
    case 'd':
      return unicode_class("Nd");
    case 'w':
      return *unicode_class("L") | *unicode_class("M") | *unicode_class("N") | *unicode_class("Pc");
    case 's':
      return *unicode_class("Z") | SymbolSet{{'\t', '\r'}, {0x1C, 0x1F}, {0x85, 0x85}};
    case 'D':
    case 'W':
    case 'S':
      return SymbolSet::unicode() - *wide_shorthand_class(static_cast<char>(std::tolower(letter)));
    default:
      return std::nullopt;
  }
}

std::optional<SymbolSet> posix_class(std::string_view name) {
  static const std::map<std::string_view, SymbolSet> kClasses = {
      {"alnum", {{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}},
      {"alpha", {{'A', 'Z'}, {'a', 'z'}}},
      {"ascii", SymbolSet{{0, kLastAscii}}},
      {"blank", SymbolSet::of(" \t")},
      {"cntrl", {{0, 0x1F}, {kLastAscii, kLastAscii}}},
      {"digit", *shorthand_class('d')},
      {"graph", SymbolSet{{'!', '~'}}},
      {"lower", SymbolSet{{'a', 'z'}}},
      {"print", SymbolSet{{' ', '~'}}},
      {"punct", {{'!', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}}},
      {"space", SymbolSet::of(" \t\n\v\f\r")},
      {"upper", SymbolSet{{'A', 'Z'}}},
      {"word", *shorthand_class('w')},
      {"xdigit", {{'0', '9'}, {'A', 'F'}, {'a', 'f'}}},
  };
  const auto found = kClasses.find(name);
  return found != kClasses.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<SymbolSet> unicode_class(std::string_view name) try {
  static std::mutex mutex;
  // Unicode has some hundreds of names.
  static std::map<std::string, SymbolSet> known;
  const std::string property = short_name(name);
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(property); found != known.end()) return found->second;
  return known.emplace(property, characters_with(property)).first->second;
} catch (const Error&) {
  return std::nullopt;
}

SymbolSet in_any_case(const SymbolSet& characters) {
  static const std::vector<std::pair<Symbol, Symbol>> kPairs = find_case_pairs();
  std::vector<SymbolRange> ranges = characters.ranges();
  for (const auto& [lower, upper] : kPairs) {
    if (characters.contains(lower)) ranges.push_back({upper, upper});
    if (characters.contains(upper)) ranges.push_back({lower, lower});
  }
  return SymbolSet(std::move(ranges));
}

}  // namespace sailfin::grammar
