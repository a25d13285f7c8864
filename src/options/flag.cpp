#include "options/flag.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

/// Zero for a suffix that is unknown, or that does not go with a fraction.
double multiplier_of(std::string_view suffix, bool has_fraction) {
  if (suffix == "k") return 1e3;
  if (suffix == "m") return 1e6;
  if (suffix == "g") return 1e9;
  if (suffix == "t") return 1e12;
  if (has_fraction) return 0;
  if (suffix == "K") return 1 << 10;
  if (suffix == "M") return 1 << 20;
  if (suffix == "G") return 1 << 30;
  if (suffix == "T") return std::int64_t{1} << 40;
  return suffix.empty() ? 1 : 0;
}

/// Zero if it is no number.
double scaled_number(std::string_view text) {
  double number = 0;
  const char* end = text.end();
  const char* suffix = std::from_chars(text.begin(), end, number, std::chars_format::fixed).ptr;
  const bool has_fraction = text.find('.') != std::string_view::npos;
  return std::round(number * multiplier_of({suffix, end}, has_fraction));
}

/// The flag that a spelling means, and what the parser calls it.
struct Meaning {
  const Flag* flag = nullptr;
  std::string name;

  bool is_foreign() const { return flag->foreign() != nullptr; }
};

/// By spelling, with its dashes.
using Spellings = std::map<std::string, Meaning>;

Spellings spellings_of(const std::vector<Flag>& flags) {
  Spellings spellings;
  for (const Flag& flag : flags) {
    const Meaning plain = {&flag, "--" + flag.name};
    const Meaning opposite = {&flag, "--no-" + flag.name};
    spellings[plain.name] = plain;
    if (flag.is_switch()) spellings[opposite.name] = opposite;
    for (const std::string& alias : flag.aliases) {
      spellings[spelling_of_alias(alias)] = alias.starts_with('!') ? opposite : plain;
    }
  }
  return spellings;
}

/// The rule of Python's argparse, which other engines' scripts rely on. A short form that fits one
/// of Sailfin's own flags does not stand for a foreign one.
const Meaning* meaning_of(std::string spelling, const Spellings& spellings) {
  std::ranges::replace(spelling, '_', '-');
  if (spellings.contains(spelling)) return &spellings.at(spelling);
  if (!spelling.starts_with("--")) return nullptr;
  const Meaning* found = nullptr;
  std::set<std::string> names;
  for (const auto& [known, meaning] : spellings) {
    if (!known.starts_with(spelling)) continue;
    if (found != nullptr && !found->is_foreign() && meaning.is_foreign()) continue;
    if (found != nullptr && found->is_foreign() && !meaning.is_foreign()) names.clear();
    found = &meaning;
    names.insert(meaning.name);
  }
  if (names.size() > 1) fail("{} could be {}", spelling, fmt::join(names, " or "));
  return found;
}

/// Levenshtein's distance.
std::size_t edits_between(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

bool Flag::is_switch() const {
  return foreign() != nullptr ? foreign()->takes == Foreign::Takes::kNothing
                              : std::holds_alternative<bool*>(target);
}

Flag& flag_called(std::string_view name, std::vector<Flag>& flags) {
  return *std::ranges::find(flags, name, &Flag::name);
}

int parse_count(std::string_view text, std::string_view flag) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  const double count = scaled_number(text);
  if (!(count >= 1 && count <= kLargest)) {
    fail("--{} must be a count from 1 to {}, such as 4096, 32k or 32K, not '{}'", flag, kLargest,
         text);
  }
  return static_cast<int>(count);
}

std::uint64_t parse_bytes(std::string_view text, std::string_view flag) {
  constexpr double kLargest = std::int64_t{1} << 50;
  const double bytes = scaled_number(text);
  if (!(bytes >= 1 && bytes <= kLargest)) {
    fail("--{} must be a number of bytes, such as 1048576, 1.5g or 20G, not '{}'", flag, text);
  }
  return static_cast<std::uint64_t>(bytes);
}

std::optional<int> parse_limit(std::string_view text, std::string_view flag) {
  if (text == "auto" || text == "-1") return std::nullopt;
  return parse_count(text, flag);
}

std::string spelling_of_alias(const std::string& alias) {
  if (alias.starts_with('-')) return alias;
  return "--" + alias.substr(alias.starts_with('!') ? 1 : 0);
}

std::vector<std::string> with_full_names(std::vector<std::string> arguments,
                                         const std::vector<Flag>& flags) {
  const Spellings spellings = spellings_of(flags);
  for (std::size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    std::string& argument = arguments[i];
    const std::size_t end = std::min(argument.find('='), argument.size());
    const bool has_value = end < argument.size();
    const Meaning* meaning = meaning_of(argument.substr(0, end), spellings);
    if (meaning == nullptr) continue;
    argument.replace(0, end, meaning->name);
    const Flag& flag = *meaning->flag;
    if (has_value || flag.is_switch()) continue;
    if (flag.choices.empty() ||
        (i + 1 < arguments.size() && std::ranges::count(flag.choices, arguments[i + 1]) > 0)) {
      ++i;
    } else {
      argument += "=" + flag.choices.front();
    }
  }
  return arguments;
}

const Flag* flag_named_by(std::string_view argument, const std::vector<Flag>& flags) {
  if (!argument.starts_with("--")) return nullptr;
  const std::string_view name = argument.substr(2, argument.find('=') - 2);
  const auto found = std::ranges::find_if(flags, [&](const Flag& flag) {
    return name == flag.name || (flag.is_switch() && name == "no-" + flag.name);
  });
  return found == flags.end() ? nullptr : &*found;
}

FlagValues take_foreign_flags(std::vector<std::string>& arguments, const std::vector<Flag>& flags) {
  FlagValues values;
  std::vector<std::string> rest;
  auto next = arguments.begin();
  while (next != arguments.end() && *next != "--") {
    const std::string& argument = *next++;
    const Flag* flag = flag_named_by(argument, flags);
    const std::size_t equals = argument.find('=');
    const bool awaits_value = flag != nullptr && !flag->is_switch() && equals == std::string::npos;
    if (flag == nullptr || flag->foreign() == nullptr) {
      rest.push_back(argument);
      if (awaits_value && next != arguments.end()) rest.push_back(*next++);
    } else if (awaits_value) {
      if (next == arguments.end() || next->starts_with("--")) fail("{} needs a value", argument);
      values[flag->name] = *next++;
      if (flag->foreign()->takes != Foreign::Takes::kValues) continue;
      next = std::find_if(next, arguments.end(),
                          [](const std::string& word) { return word.starts_with('-'); });
    } else if (equals != std::string::npos) {
      values[flag->name] = argument.substr(equals + 1);
    } else {
      values[flag->name] = argument == "--" + flag->name ? "true" : "false";
    }
  }
  rest.insert(rest.end(), next, arguments.end());
  arguments = std::move(rest);
  return values;
}

std::optional<std::string> nearest_spelling(std::string_view argument,
                                            const std::vector<Flag>& flags) {
  constexpr std::size_t kLettersPerEdit = 3;
  std::string typed(argument.substr(0, argument.find('=')));
  std::ranges::replace(typed, '_', '-');
  std::size_t fewest = typed.size() / kLettersPerEdit + 1;
  std::optional<std::string> nearest;
  for (const auto& [known, meaning] : spellings_of(flags)) {
    if (const std::size_t edits = edits_between(typed, known); edits < fewest) {
      fewest = edits;
      nearest = known;
    }
  }
  return nearest;
}

}  // namespace sailfin
