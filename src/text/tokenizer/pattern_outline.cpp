#include "text/tokenizer/pattern_outline.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "core/parse_number.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

using Atoms = PatternOutline::Atoms;

constexpr char32_t kAsciiCodes = 128;

/// A piece of a pattern.
struct Part {
  /// The atoms that may read its first character, and its last.
  Atoms first;
  Atoms last;
  /// It matches wherever one of these takes the first character.
  Atoms sufficient;
  bool may_be_empty = true;
  /// It can match nothing in any text, if what follows needs that.
  bool is_optional = true;
};

/// Reads what PCRE2 has compiled, so the pattern is well formed and its depth is bounded. Throws
/// Error for all that it does not know.
class Reader {
 public:
  Part read(const Pattern& pattern) {
    rest_ = pattern.source();
    if (!pattern.is_literal()) return alternatives(/*ignores_case=*/false);
    Part whole;
    while (!rest_.empty()) {
      const auto [code, size] = first_character(rest_);
      take(size);
      whole = joined(whole, atom(fmt::format(R"(\x{{{:x}}})", std::uint32_t{code})));
    }
    return whole;
  }

  const std::string& probe() const { return probe_; }
  const std::vector<Atoms>& followers() const { return followers_; }

 private:
  Part alternatives(bool ignores_case) {
    Part all = sequence(ignores_case);
    while (skip("|")) {
      const Part other = sequence(ignores_case);
      all = {all.first | other.first, all.last | other.last, all.sufficient | other.sufficient,
             all.may_be_empty || other.may_be_empty, all.is_optional || other.is_optional};
    }
    return all;
  }

  Part sequence(bool ignores_case) {
    Part all;
    while (!rest_.empty() && !rest_.starts_with('|') && !rest_.starts_with(')')) {
      all = joined(all, repeated(item(ignores_case)));
    }
    return all;
  }

  Part item(bool ignores_case) {
    if (skip("(")) return group(ignores_case);
    // Whether a text ends is as good as a look at its next character.
    if (skip("$") || skip(R"(\z)")) return lookahead(atom("(?s:.)"));
    const std::string_view start = rest_;
    if (skip("[")) {
      skip_class();
    } else if (skip("\\")) {
      skip_escape();
    } else {
      require(std::string_view("^{*+?").find(rest_.front()) == std::string_view::npos);
      take(first_character(rest_).size);
    }
    return atom(fmt::format("(?{}:{})", ignores_case ? "i" : "",
                            start.substr(0, start.size() - rest_.size())));
  }

  Part group(bool ignores_case) {
    const bool looks_ahead = skip("?=") || skip("?!");
    const bool is_atomic = !looks_ahead && skip("?>");
    if (!looks_ahead && !is_atomic && !skip("?:")) ignores_case |= skip("?i:");
    Part inner = alternatives(ignores_case);
    require(skip(")"));
    inner.is_optional &= !is_atomic;
    return looks_ahead ? lookahead(inner) : inner;
  }

  Part repeated(Part part) {
    int least = 0;
    if (skip("{")) {
      const std::string_view bounds = take(rest_.find('}'));
      const auto lower = parse_number<unsigned short>(bounds.substr(0, bounds.find(',')));
      require(lower && bounds.find_first_not_of("0123456789,") == std::string_view::npos &&
              std::ranges::count(bounds, ',') <= 1 && skip("}"));
      least = *lower;
      link(part.last, part.first);
      // The upper bound may be 0.
      if (least != 1) part.sufficient.reset();
    } else if (rest_.starts_with('*') || rest_.starts_with('+')) {
      least = take(1) == "+" ? 1 : 0;
      link(part.last, part.first);
    } else if (!skip("?")) {
      return part;
    }
    if (least == 0) part.may_be_empty = part.is_optional = true;
    // A possessive repeat gives nothing back. A lazy one only tries the same in another order.
    if (!skip("?") && skip("+")) part.is_optional = false;
    return part;
  }

  void skip_class() {
    skip("^");
    require(!rest_.starts_with(']'));
    while (!skip("]")) {
      require(!rest_.starts_with('['));
      if (take(1) == "\\") skip_escape();
    }
  }

  void skip_escape() {
    if (skip("p{") || skip("P{") || skip("x{")) {
      take(rest_.find('}'));
      take(1);
      return;
    }
    const std::string_view name = take(first_character(rest_).size);
    require(std::isalnum(static_cast<unsigned char>(name.front())) == 0 ||
            std::string_view("dDfnrt").find(name) != std::string_view::npos);
  }

  Part atom(std::string_view source) {
    require(followers_.size() < PatternOutline::kMostAtoms);
    const Atoms own = Atoms().set(followers_.size());
    followers_.emplace_back();
    probe_ += fmt::format("(?=({})?)", source);
    return {own, own, own, /*may_be_empty=*/false, /*is_optional=*/false};
  }

  static Part lookahead(const Part& inner) { return {.first = inner.first, .is_optional = false}; }

  Part joined(const Part& left, const Part& right) {
    link(left.last, right.first);
    const auto only_if = [](bool holds, const Atoms& atoms) { return holds ? atoms : Atoms(); };
    return {
        left.first | only_if(left.may_be_empty, right.first),
        right.last | only_if(right.may_be_empty, left.last),
        only_if(right.is_optional, left.sufficient) | only_if(left.is_optional, right.sufficient),
        left.may_be_empty && right.may_be_empty, left.is_optional && right.is_optional};
  }

  void link(const Atoms& earlier, const Atoms& later) {
    for (std::size_t i = 0; i < followers_.size(); ++i) {
      if (earlier[i]) followers_[i] |= later;
    }
  }

  bool skip(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) take(text.size());
    return is_next;
  }

  std::string_view take(std::size_t size) {
    require(size > 0 && size <= rest_.size());
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  static void require(bool is_known) {
    if (!is_known) fail("the pattern has no outline");
  }

  std::string_view rest_;
  std::string probe_;
  std::vector<Atoms> followers_;
};

}  // namespace

PatternOutline::PatternOutline(const Pattern& pattern) {
  try {
    Reader reader;
    const Part whole = reader.read(pattern);
    if (whole.may_be_empty) return;
    probe_ = Pattern::regex(reader.probe());
    followers_ = reader.followers();
    sufficient_ = whole.sufficient;
    for (char32_t code = 0; code < kAsciiCodes; ++code) known_.push_back(atoms_that_take(code));
  } catch (const Error&) {
    probe_.reset();
  }
}

std::optional<PatternOutline::Sides> PatternOutline::sides_of(const Seam& seam) const {
  if (!probe_) return std::nullopt;
  const Atoms left = atoms_that_take(seam.left);
  const Atoms right = atoms_that_take(seam.right);
  for (std::size_t i = 0; i < followers_.size(); ++i) {
    if (left[i] && (followers_[i] & right).any()) return std::nullopt;
  }
  return Sides{is_in_match(left), is_in_match(right)};
}

Atoms PatternOutline::atoms_that_take(char32_t code) const {
  if (code < known_.size()) return known_[code];
  Atoms atoms;
  for (const std::size_t group : probe_->matching_groups(to_utf8(code))) atoms.set(group);
  return atoms;
}

std::optional<bool> PatternOutline::is_in_match(const Atoms& atoms) const {
  if (atoms.none()) return false;
  return (atoms & sufficient_).any() ? std::optional(true) : std::nullopt;
}

}  // namespace sailfin::tokenizing
