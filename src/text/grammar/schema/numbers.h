#pragma once

// The numerals of JSON that meet a claim, as expressions over their characters. They compare
// decimal digits, so nothing is rounded.

#include <map>
#include <string>
#include <vector>

#include "core/json.h"
#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

/// The ways to write a number that meets a claim, and those for one that does not. A few rare
/// numerals, such as 10e2, are in neither.
struct Numerals {
  Expr meeting = kNothing;
  Expr failing = kNothing;

  Numerals reversed() const { return {failing, meeting}; }
};

/// Takes numbers from a schema.
class Numbers {
 public:
  explicit Numbers(Expressions& pool);

  /// Every numeral but those whose exponent is too large for a double.
  Expr any() const { return any_; }
  /// Those of them without an exponent, or with one digit before the point.
  Expr comparable() const { return comparable_; }
  /// 1.0 is one too, but typed clients refuse it, and a model that is let to will write it.
  Numerals integers();
  Numerals at_least(const Json& bound) { return below(bound).reversed(); }
  Numerals at_most(const Json& bound) { return above(bound).reversed(); }
  Numerals above(const Json& bound);
  Numerals below(const Json& bound);
  /// `low` and `high` are bounds that hold beside it, or null. They only shorten searches. Throws
  /// Error if the factor has too many digits.
  Numerals multiples_of(const Json& factor, const Json* low, const Json* high);
  Numerals one_of(const std::vector<const Json*>& values);
  /// Every numeral in comparable() that has this value.
  Expr all_spellings(const Json& value);

 private:
  /// 0.DIGITS times ten to the power of `point`. No zero is at either end of the digits.
  struct Decimal {
    bool is_negative = false;
    std::string digits;
    int point = 0;

    std::string whole() const;
    std::string fraction() const;
    Decimal operator-() const { return {!is_negative && !digits.empty(), digits, point}; }
  };

  static Decimal decimal_of(const Json& number);
  Expr regex(const std::string& pattern);
  Expr plain_from(const Decimal& magnitude, bool is_strict);
  Expr exponents_above(int exponent);
  Expr magnitudes_from(const Decimal& magnitude, bool is_strict);
  Expr signed_from(const Decimal& bound, Expr plus, Expr minus);
  Expr from(const Decimal& bound);
  Expr up_to(const Decimal& bound);

  Expressions& pool_;
  std::map<std::string, Expr> regexes_;
  /// Without a sign: those without an exponent, and those that can be compared.
  Expr plain_;
  Expr magnitudes_;
  Expr comparable_;
  Expr any_;
};

}  // namespace sailfin::grammar
