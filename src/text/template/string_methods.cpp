#include <algorithm>
#include <limits>

#include "core/error.h"
#include "text/template/access.h"
#include "text/template/builtins.h"
#include "text/template/string_formats.h"
#include "text/template/unicode.h"

namespace sailfin::jinja {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;

/// Python reads a missing or negative limit as none.
std::size_t limit_of(const Value& limit) {
  if (limit.is_absent() || limit.as_integer() < 0) return std::numeric_limits<std::size_t>::max();
  return limit.as_integer();
}

/// Searching from the right is searching the mirror image from the left.
template <Side kFrom>
Value oriented(const Value& text) {
  if (kFrom == Side::kLeft) return text;
  std::u32string code_points = decode(text.as_string());
  std::ranges::reverse(code_points);
  return Value(encode(code_points));
}

template <Side kFrom>
Values oriented(Values pieces) {
  if (kFrom == Side::kRight) std::ranges::reverse(pieces);
  for (Value& piece : pieces) piece = oriented<kFrom>(piece);
  return pieces;
}

Values split_at(std::string_view text, std::string_view separator, std::size_t limit) {
  if (separator.empty()) fail("cannot split at an empty separator");
  Values pieces;
  while (pieces.size() < limit) {
    const std::size_t end = search(text, separator);
    if (end == kNotFound) break;
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  pieces.emplace_back(text);
  return pieces;
}

Values split_words(std::string_view text, std::size_t limit) {
  Sandbox::spend_steps(text.size());
  Values words;
  for (text = strip(text, Side::kLeft); !text.empty(); text = strip(text, Side::kLeft)) {
    if (words.size() == limit) {
      words.emplace_back(text);
      break;
    }
    const auto start = text.begin();
    for (auto rest = text; !rest.empty() && !is_space(pop_front(rest));) text = rest;
    words.emplace_back(std::string_view(start, text.begin()));
  }
  return words;
}

template <Side kFrom>
Value split(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind("sep", "maxsplit");
  const Value text = oriented<kFrom>(self);
  return Value(oriented<kFrom>(
      separator.is_absent_or_none()
          ? split_words(text.as_string(), limit_of(limit))
          : split_at(text.as_string(), oriented<kFrom>(separator).as_string(), limit_of(limit))));
}

template <Side kFrom>
Value partition(const Value& self, const Arguments& arguments) {
  const Value separator = oriented<kFrom>(arguments.bind("sep")[0]);
  const Values halves = split_at(oriented<kFrom>(self).as_string(), separator.as_string(), 1);
  const Value empty("");
  return Value(oriented<kFrom>(halves.size() == 1 ? Values{halves[0], empty, empty}
                                                  : Values{halves[0], separator, halves[1]}),
               Flavor::kTuple);
}

Value split_lines(const Value& self, const Arguments& arguments) {
  const bool keep_ends = arguments.bind("keepends")[0].truthy();
  Values lines;
  for (std::string_view rest = self.as_string(); !rest.empty();) {
    lines.emplace_back(pop_line(rest, keep_ends));
  }
  return Value(std::move(lines));
}

template <Side kSide>
Value stripped(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind("chars");
  const std::string& text = self.as_string();
  const std::string_view kept = characters.is_absent_or_none()
                                    ? strip(text, kSide)
                                    : strip(text, kSide, characters.as_string());
  return kept.size() == text.size() && !self.is_markup() ? self : Value(kept);
}

/// The part of `self` that a method's `start` and `end` arguments select.
Value window(const Value& self, const Value& start, const Value& end) {
  return start.is_absent() && end.is_absent() ? self : get_slice(self, start, end, Value());
}

template <Side kSide>
bool has_affix(std::string_view text, std::string_view affix) {
  Sandbox::spend_steps(1);
  Sandbox::spend_bytes(affix.size());
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value has_any_affix(const Value& self, const Arguments& arguments) {
  const auto [affixes, start, end] = arguments.bind("affix", "start", "end");
  const Value text = window(self, start, end);
  const auto matches = [&](const Value& affix) {
    return has_affix<kSide>(text.as_string(), affix.as_string());
  };
  if (!affixes.is(Flavor::kTuple)) return Value(matches(affixes));
  return Value(std::ranges::any_of(affixes.items(), matches));
}

template <Side kSide>
Value without_affix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind("affix");
  const std::string_view text = self.as_string();
  const std::size_t size = affix.as_string().size();
  if (!has_affix<kSide>(text, affix.as_string())) return self;
  return Value(text.substr(kSide == Side::kLeft ? size : 0, text.size() - size));
}

template <Side kFrom>
Value find(const Value& self, const Arguments& arguments) {
  const auto [part, start, end] = arguments.bind("sub", "start", "end");
  const Value text = oriented<kFrom>(window(self, start, end));
  const std::size_t offset = search(text.as_string(), oriented<kFrom>(part).as_string());
  if (offset == kNotFound) return Value(std::int64_t{-1});
  std::size_t index = count_code_points(std::string_view(text.as_string()).substr(0, offset));
  if (kFrom == Side::kRight) index = *text.length() - *part.length() - index;
  if (!start.is_absent_or_none()) index += *window(self, Value(), start).length();
  return Value::natural(index);
}

template <Side kFrom>
Value index_of(const Value& self, const Arguments& arguments) {
  Value index = find<kFrom>(self, arguments);
  if (index.as_integer() < 0) fail("index() does not find its substring");
  return index;
}

Value count(const Value& self, const Arguments& arguments) {
  const auto [part, start, end] = arguments.bind("sub", "start", "end");
  const Value text = window(self, start, end);
  if (part.as_string().empty()) return Value::natural(*text.length() + 1);
  return Value::natural(split_at(text.as_string(), part.as_string(), kNotFound).size() - 1);
}

Value replace(const Value& self, const Arguments& arguments) {
  const auto [old_value, new_value, limit] = arguments.bind("old", "new", "count");
  const std::string& old_text = old_value.as_string();
  const std::string& new_text = new_value.as_string();
  std::string_view rest = self.as_string();
  TextBuilder out;
  for (std::size_t done = 0; done < limit_of(limit); ++done) {
    // The empty string matches once at each boundary between characters.
    const bool must_advance = old_text.empty() && done > 0;
    if (must_advance && rest.empty()) break;
    const std::size_t match = must_advance ? byte_offset(rest, 1) : search(rest, old_text);
    if (match == kNotFound) break;
    out << rest.substr(0, match) << new_text;
    rest.remove_prefix(match + old_text.size());
  }
  return Value((out << rest).take());
}

Value join(const Value& self, const Arguments& arguments) {
  const Value pieces = iterate(arguments.bind("iterable")[0]);
  TextBuilder out;
  std::string_view separator;
  for (const Value& piece : pieces.items()) {
    out << std::exchange(separator, self.as_string()) << piece.as_string();
  }
  return Value(out.take());
}

Value format(const Value& self, const Arguments& arguments) {
  return Value(format_braces(self.as_string(), arguments));
}

template <std::string (*kMapping)(std::string_view)>
Value recased(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value(kMapping(self.as_string()));
}

template <bool (*kPredicate)(char32_t)>
Value consists_of(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return Value(self.truthy() && std::ranges::all_of(decode(self.as_string()), kPredicate));
}

template <bool kUpper>
Value is_in_case(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const std::string& text = self.as_string();
  return Value((to_upper(text) == text) == kUpper && (to_lower(text) == text) != kUpper);
}

}  // namespace

const BuiltinTable& string_methods() {
  static const BuiltinTable kMethods = {
      {"capitalize", recased<to_capitalized>},
      {"count", count},
      {"endswith", has_any_affix<Side::kRight>},
      {"find", find<Side::kLeft>},
      {"format", format},
      {"index", index_of<Side::kLeft>},
      {"isalnum", consists_of<is_letter_or_number>},
      {"isalpha", consists_of<is_letter>},
      {"isdigit", consists_of<is_digit>},
      {"islower", is_in_case<false>},
      {"isspace", consists_of<is_space>},
      {"isupper", is_in_case<true>},
      {"join", join},
      {"lower", recased<to_lower>},
      {"lstrip", stripped<Side::kLeft>},
      {"partition", partition<Side::kLeft>},
      {"removeprefix", without_affix<Side::kLeft>},
      {"removesuffix", without_affix<Side::kRight>},
      {"replace", replace},
      {"rfind", find<Side::kRight>},
      {"rindex", index_of<Side::kRight>},
      {"rpartition", partition<Side::kRight>},
      {"rsplit", split<Side::kRight>},
      {"rstrip", stripped<Side::kRight>},
      {"split", split<Side::kLeft>},
      {"splitlines", split_lines},
      {"startswith", has_any_affix<Side::kLeft>},
      {"strip", stripped<Side::kBoth>},
      {"title", recased<to_title>},
      {"upper", recased<to_upper>},
  };
  return kMethods;
}

}  // namespace sailfin::jinja
