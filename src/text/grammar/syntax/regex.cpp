#include "text/grammar/syntax/regex.h"

#include <cctype>
#include <optional>
#include <utility>
#include <vector>

#include "text/grammar/syntax/character_classes.h"
#include "text/grammar/syntax/regex_piece.h"
#include "text/grammar/syntax/scanner.h"

namespace sailfin::grammar {
namespace {

/// About what looking through Unicode's cases costs.
constexpr std::size_t kCaseSteps = 200;

SymbolSet only(Symbol code) { return {{code, code}}; }

bool is_single(const SymbolSet& set) {
  return set.ranges().size() == 1 && set.ranges()[0].first == set.ranges()[0].last;
}

class RegexParser {
 public:
  RegexParser(Expressions& pool, std::string_view pattern) : pool_(pool), in_(pattern) {}

  RegexPiece parse(std::string_view flags) {
    set_flags(flags, true);
    RegexPiece piece = alternatives();
    if (!in_.at_end()) in_.refuse("a ) has no (");
    return piece;
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool dot_takes_all = false;
  };

  void set_flags(std::string_view letters, bool is_on) {
    for (const char letter : letters) {
      if (letter == 'i') {
        flags_.ignores_case = is_on;
      } else if (letter == 's') {
        flags_.dot_takes_all = is_on;
      } else if (letter != 'u') {
        in_.refuse("the flag {:?} is not supported; only i, s and u are", letter);
      }
    }
  }

  RegexPiece alternatives() {
    const Nesting nesting;
    std::vector<RegexPiece> ways;
    do {
      std::vector<RegexPiece> parts;
      while (!in_.at_end() && !in_.sees("|") && !in_.sees(")")) parts.push_back(quantified());
      ways.push_back(RegexPiece::sequence(pool_, std::move(parts)));
    } while (in_.take("|"));
    return RegexPiece::either(pool_, std::move(ways));
  }

  RegexPiece quantified() {
    if (in_.take_quantifier()) in_.refuse("a repeat follows nothing that it could repeat");
    RegexPiece piece = atom();
    const std::optional<Bounds> bounds = in_.take_quantifier();
    if (!bounds) return piece;
    if (in_.sees("+")) in_.refuse("possessive repeats are not supported");
    in_.take("?");  // A lazy repeat matches the same texts.
    return std::move(piece).repeated(*bounds);
  }

  RegexPiece atom() {
    if (in_.take("(")) return group();
    if (in_.take("^") || in_.take("\\A")) return RegexPiece::start(pool_);
    if (in_.take("$") || in_.take("\\Z") || in_.take("\\z")) return RegexPiece::end(pool_);
    if (in_.take("\\b")) return RegexPiece::word_boundary(pool_, true);
    if (in_.take("\\B")) return RegexPiece::word_boundary(pool_, false);
    return {pool_, pool_.one_of(agreed_characters() & SymbolSet::unicode())};
  }

  /// Dialects differ on `\d`, `\s` and `\w` beyond ASCII, and any of them may judge the reply.
  SymbolSet agreed_characters() {
    const Scanner start = in_;
    has_shorthand_ = false;
    SymbolSet set = characters();
    const bool is_printable_ascii = (set - SymbolSet{{' ', '~'}}).empty();
    if (!has_shorthand_ || is_printable_ascii) return set;
    in_ = start;
    is_wide_ = true;
    set = set & characters();
    is_wide_ = false;
    return set;
  }

  SymbolSet characters() {
    static const SymbolSet kLineEnds = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    if (in_.take("[")) return bracketed();
    if (!in_.take(".")) return cased(member());
    return flags_.dot_takes_all ? SymbolSet::unicode() : SymbolSet::unicode() - kLineEnds;
  }

  RegexPiece group() {
    const Flags outer = flags_;
    std::optional<bool> wants_ahead;
    if (in_.sees("?<=") || in_.sees("?<!")) in_.refuse("lookbehind is not supported");
    if (in_.take("?=")) {
      wants_ahead = true;
    } else if (in_.take("?!")) {
      wants_ahead = false;
    } else if (in_.take("?<") || in_.take("?P<")) {
      in_.take_until(">");
      in_.expect(">");
    } else if (in_.take("?")) {
      constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
      set_flags(in_.take_any_of(kLetters), true);
      if (in_.take("-")) set_flags(in_.take_any_of(kLetters), false);
      if (in_.take(")")) return {pool_, kEmpty};
      if (!in_.take(":")) in_.refuse("this kind of group is not supported");
    }
    RegexPiece piece = alternatives();
    in_.expect(")");
    flags_ = outer;
    return wants_ahead ? std::move(piece).lookahead(*wants_ahead) : std::move(piece);
  }

  SymbolSet bracketed() {
    const bool is_negated = in_.take("^");
    std::vector<SymbolRange> ranges;
    if (opens_with_bracket()) ranges.push_back({in_.take_character(), ']'});
    while (!in_.take("]")) {
      const SymbolSet first = class_member();
      pool_.spend(first.ranges().size());
      ranges.insert(ranges.end(), first.ranges().begin(), first.ranges().end());
      if (!is_single(first) || in_.sees("-]") || !in_.take("-")) continue;
      const SymbolSet last = class_member();
      if (!is_single(last)) {
        ranges.push_back({'-', '-'});
        ranges.insert(ranges.end(), last.ranges().begin(), last.ranges().end());
      } else if (last < first) {
        in_.refuse("a range of characters is out of order");
      } else {
        ranges.back().last = last.ranges()[0].last;
      }
    }
    const SymbolSet members = cased(SymbolSet(std::move(ranges)));
    return is_negated ? SymbolSet::unicode() - members : members;
  }

  /// `[]a]` is a class of two to Python, and `[^]` is any character to ECMAScript.
  bool opens_with_bracket() const {
    const std::string_view rest = in_.rest();
    const std::size_t next = rest.find_first_of("[]", 1);
    return in_.sees("]") && next != std::string_view::npos && rest[next] == ']' &&
           rest[next - 1] != '\\';
  }

  SymbolSet class_member() {
    if (in_.at_end()) in_.refuse("] is missing");
    if (in_.take("\\b")) return only('\b');
    if (Scanner ahead = in_; ahead.take("[:")) {
      const bool is_negated = ahead.take("^");
      const std::string_view name = ahead.take_any_of("abcdefghijklmnopqrstuvwxyz");
      if (!name.empty() && ahead.take(":]")) {
        const std::optional<SymbolSet> set = posix_class(name);
        if (!set) in_.refuse("the class [:{:.40}:] is unknown", name);
        in_ = ahead;
        return is_negated ? SymbolSet::unicode() - *set : *set;
      }
    }
    return member();
  }

  /// A character or an escape.
  SymbolSet member() {
    if (!in_.take("\\")) return only(in_.take_character());
    const char letter = in_.peek();
    const Symbol code = in_.take_character();
    if (code > '~' || std::isalnum(letter) == 0) return only(code);
    if (std::optional<SymbolSet> set =
            (is_wide_ ? wide_shorthand_class : shorthand_class)(letter)) {
      has_shorthand_ = true;
      pool_.spend(set->ranges().size());
      return std::move(*set);
    }
    if (letter == 'p') return property();
    if (letter == 'P') return SymbolSet::unicode() - property();
    return only(escaped(letter));
  }

  SymbolSet property() {
    const bool has_braces = in_.take("{");
    const std::string_view name = has_braces ? in_.take_until("}") : in_.rest().substr(0, 1);
    const std::optional<SymbolSet> set = unicode_class(name);
    if (!set) in_.refuse("the Unicode property in \\p is unknown");
    in_.expect(has_braces ? "}" : name);
    return *set;
  }

  Symbol escaped(char letter) {
    constexpr std::string_view kLetters = "fnrtv";
    constexpr std::string_view kControls = "\f\n\r\t\v";
    constexpr Symbol kControlBits = 0x1F;
    const auto next = static_cast<unsigned char>(in_.peek());
    if (const auto index = kLetters.find(letter); index != std::string_view::npos) {
      return kControls[index];
    }
    if (letter == '0' && std::isdigit(next) == 0) return 0;
    if (letter == 'c' && std::isalpha(next) != 0) return in_.take_character() & kControlBits;
    if ((letter == 'x' || letter == 'u') && in_.take("{")) {
      const Symbol code = in_.take_hex(1, 8);
      in_.expect("}");
      return code;
    }
    if (letter == 'x') return in_.take_hex(2, 2);
    if (letter == 'u') return code_units();
    if (letter == 'U') return in_.take_hex(8, 8);
    if (letter == 'k' || std::isdigit(letter) != 0) {
      in_.refuse("backreferences and octal escapes are not supported");
    }
    in_.refuse("the escape \\{} is not supported", letter);
  }

  /// One, or a pair of surrogates.
  Symbol code_units() {
    constexpr Symbol kHigh = 0xD800;
    constexpr Symbol kLow = 0xDC00;
    constexpr Symbol kSurrogates = 0x400;
    const Symbol first = in_.take_hex(4, 4);
    Scanner ahead = in_;
    if (first - kHigh >= kSurrogates || !ahead.take("\\u") || ahead.sees("{")) return first;
    const Symbol second = ahead.take_hex(4, 4);
    if (second - kLow >= kSurrogates) return first;
    in_ = ahead;
    return 0x10000 + (first - kHigh) * kSurrogates + (second - kLow);
  }

  SymbolSet cased(SymbolSet set) {
    if (!flags_.ignores_case) return set;
    pool_.spend(kCaseSteps);
    return in_any_case(set);
  }

  Expressions& pool_;
  Scanner in_;
  Flags flags_;
  bool has_shorthand_ = false;
  bool is_wide_ = false;
};

}  // namespace

Expr regex_match(Expressions& pool, std::string_view pattern, std::string_view flags) {
  return RegexParser(pool, pattern).parse(flags).whole();
}

Expr regex_search(Expressions& pool, std::string_view pattern) {
  std::vector<RegexPiece> parts(3, {pool, kAnyText});
  parts[1] = RegexParser(pool, pattern).parse("");
  return RegexPiece::sequence(pool, std::move(parts)).whole();
}

}  // namespace sailfin::grammar
