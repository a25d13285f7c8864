#include "text/grammar/schema/numbers.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>

#include "core/error.h"
#include "text/grammar/schema/multiples.h"
#include "text/grammar/syntax/regex.h"

namespace sailfin::grammar {
namespace {

const std::string kWhole = R"((0|[1-9]\d*))";
/// A reader makes a double of a numeral with a fraction, which this leaves room for.
const std::string kShortWhole = R"((0|[1-9]\d{0,11}))";
/// Enough for any double that is usually written so. Without a bound, a model may never stop.
const std::string kPlain = kWhole + R"((\.\d{1,24})?)";
/// As many digits as tell two doubles apart.
const std::string kMantissa = R"([1-9](\.\d{1,16})?)";
/// A double holds every integer of so many digits.
constexpr int kExactDigits = 15;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string exponent_pattern(int exponent) {
  if (exponent == 0) return "[eE][-+]?0+";
  return fmt::format("[eE]{}0*{}", exponent < 0 ? "-" : R"(\+?)", std::abs(exponent));
}

}  // namespace

std::string Numbers::Decimal::whole() const {
  if (point <= 0) return "0";
  std::string text = digits.substr(0, point);
  text.resize(point, '0');
  return text;
}

std::string Numbers::Decimal::fraction() const {
  if (point < 0) return std::string(-point, '0') + digits;
  return digits.substr(std::min<std::size_t>(point, digits.size()));
}

Numbers::Numbers(Expressions& pool)
    : pool_(pool),
      plain_(regex(kPlain)),
      magnitudes_(pool.either({plain_, regex(kMantissa + R"([eE][-+]?\d{1,3})")})) {
  const Decimal largest = decimal_of(std::numeric_limits<double>::max());
  const Expr finite = pool.both({regex(".*[eE].*"), from(-largest), up_to(largest)});
  comparable_ = pool.either({regex("-?" + kPlain), finite});
  any_ = pool.either({comparable_, regex("-?" + kPlain + R"([eE](\+?\d{1,2}|-\d{1,3}))")});
}

Numerals Numbers::integers() {
  return {regex("-?" + kWhole), regex("-?(" + kShortWhole + R"(\.0{0,3}[1-9]\d*|0\.0*[1-9]\d*|)" +
                                      kMantissa + R"([eE]-0?[1-9]\d?))")};
}

/// Most readers make a double of a numeral with a fraction, which must not become the bound.
Numerals Numbers::above(const Json& bound) {
  const Expr others = up_to(decimal_of(bound));
  const double next = std::nextafter(bound.get<double>(), kInfinity);
  return {pool_.either({pool_.without(regex("-?" + kWhole), others),
                        std::isfinite(next) ? from(decimal_of(next)) : kNothing}),
          others};
}

Numerals Numbers::below(const Json& bound) {
  const Expr others = from(decimal_of(bound));
  const double next = std::nextafter(bound.get<double>(), -kInfinity);
  return {pool_.either({pool_.without(regex("-?" + kWhole), others),
                        std::isfinite(next) ? up_to(decimal_of(next)) : kNothing}),
          others};
}

Numerals Numbers::multiples_of(const Json& factor, const Json* low, const Json* high) {
  constexpr std::size_t kMostDigits = 18;
  const Decimal exact = decimal_of(factor);
  const std::size_t decimals = exact.fraction().size();
  const std::string scaled = decimals > 0 ? exact.digits : exact.whole();
  if (scaled.size() > kMostDigits) fail("it may have at most {} digits", kMostDigits);
  const auto multiples = [&](const Json* bound) {
    const Count digits = bound != nullptr ? decimal_of(*bound).whole().size() : kUnbounded;
    return multiples_pattern(pool_, std::stoull(scaled), decimals, digits);
  };
  const Expr exact_ones = regex(kWhole + "|" + kShortWhole + R"(\.\d+)");
  const auto with_sign = [&](const char* sign, Expr magnitudes) {
    return pool_.concat(regex(sign), pool_.both({exact_ones, magnitudes}));
  };
  return {pool_.either({with_sign("", multiples(high)), with_sign("-", multiples(low))}),
          with_sign("-?", pool_.complement(multiples(nullptr)))};
}

Numerals Numbers::one_of(const std::vector<const Json*>& values) {
  std::vector<Expr> usual;
  std::vector<Expr> all;
  for (const Json* value : values) {
    all.push_back(all_spellings(*value));
    const Decimal exact = decimal_of(*value);
    const std::string fraction = exact.fraction();
    const Expr plain = pool_.characters_of((exact.is_negative ? "-" : "") + exact.whole() +
                                           (fraction.empty() ? "" : "." + fraction));
    // The digits of a huge double are not those of its shortest numeral.
    if (value->is_number_integer() || exact.point <= kExactDigits + 1) usual.push_back(plain);
    if (value->is_number_float()) usual.push_back(pool_.characters_of(value->dump()));
  }
  return {pool_.either(std::move(usual)), pool_.without(comparable_, pool_.either(std::move(all)))};
}

Expr Numbers::all_spellings(const Json& value) {
  const Decimal exact = decimal_of(value);
  if (exact.digits.empty()) return regex(R"(-?0(\.0*)?([eE].*)?)");
  const std::string fraction = exact.fraction();
  const std::string rest = fraction.empty() ? R"((\.0*)?)" : R"(\.)" + fraction + "0*";
  return regex_match(pool_, fmt::format(R"({}({}{}|{}\.?{}0*{}))", exact.is_negative ? "-" : "",
                                        exact.whole(), rest, exact.digits[0],
                                        exact.digits.substr(1), exponent_pattern(exact.point - 1)));
}

Numbers::Decimal Numbers::decimal_of(const Json& number) {
  std::string text = number.dump();
  int exponent = 0;
  if (number.is_number_float()) {
    std::array<char, 32> shortest = {};
    std::to_chars(shortest.begin(), shortest.end(), number.get<double>(),
                  std::chars_format::scientific);
    text = shortest.data();
    exponent = std::stoi(text.substr(text.find('e') + 1));
    text.erase(text.find('e'));
  }
  const bool is_negative = std::erase(text, '-') > 0;
  const int point = static_cast<int>(std::min(text.find('.'), text.size())) + exponent;
  std::erase(text, '.');
  text.erase(text.find_last_not_of('0') + 1);
  return text.empty() ? Decimal{} : Decimal{is_negative, text, point};
}

Expr Numbers::regex(const std::string& pattern) {
  const auto found = regexes_.find(pattern);
  return found != regexes_.end() ? found->second : regexes_[pattern] = regex_match(pool_, pattern);
}

/// It also matches texts that are no numerals.
Expr Numbers::plain_from(const Decimal& magnitude, bool is_strict) {
  const Expr digit = regex(R"(\d)");
  const Expr any_fraction = regex(R"((\.\d*)?)");
  const auto at_digit = [&](char wanted, Expr if_same, Expr if_larger) {
    const Expr larger = wanted < '9' ? pool_.range(wanted + 1, '9') : kNothing;
    return pool_.either(
        {pool_.concat(pool_.range(wanted, wanted), if_same), pool_.concat(larger, if_larger)});
  };
  Expr rest = regex(is_strict ? R"(\.?0*[1-9]\d*)" : R"([.\d]*)");
  const std::string fraction = magnitude.fraction();
  for (const char wanted : std::views::reverse(fraction)) {
    rest = at_digit(wanted, rest, pool_.star(digit));
  }
  if (!fraction.empty()) rest = pool_.concat(regex(R"(\.)"), rest);
  const std::string whole = magnitude.whole();
  Count later = 0;
  for (const char wanted : std::views::reverse(whole)) {
    rest = at_digit(wanted, rest, pool_.concat(pool_.repeat(digit, later, later), any_fraction));
    ++later;
  }
  return pool_.either(
      {rest, pool_.concat(pool_.repeat(digit, later + 1, kUnbounded), any_fraction)});
}

Expr Numbers::exponents_above(int exponent) {
  const Decimal size = decimal_of(std::abs(exponent));
  const Expr whole = regex(kWhole);
  if (exponent >= 0) {
    return pool_.concat(regex(R"([eE]\+?0*)"), pool_.both({whole, plain_from(size, true)}));
  }
  const Expr smaller = pool_.without(whole, plain_from(size, false));
  return pool_.either({regex(R"([eE]\+?\d+)"), pool_.concat(regex("[eE]-0*"), smaller)});
}

/// Exact among `magnitudes_`.
Expr Numbers::magnitudes_from(const Decimal& magnitude, bool is_strict) {
  const Expr plain = plain_from(magnitude, is_strict);
  const Expr mantissa = regex(kMantissa);
  if (magnitude.digits.empty())
    return pool_.either({plain, pool_.concat(mantissa, regex("[eE].*"))});
  const int exponent = magnitude.point - 1;
  const Expr same = regex(exponent_pattern(exponent));
  return pool_.either({plain, pool_.concat(mantissa, exponents_above(exponent)),
                       pool_.concat(plain_from({false, magnitude.digits, 1}, is_strict), same)});
}

/// The numerals from `bound` up, if `plus` and `minus` stand for the two signs.
Expr Numbers::signed_from(const Decimal& bound, Expr plus, Expr minus) {
  const bool is_positive = !bound.is_negative && !bound.digits.empty();
  const Expr large = magnitudes_from(bound, /*is_strict=*/!is_positive);
  if (is_positive) return pool_.concat(plus, pool_.both({magnitudes_, large}));
  return pool_.either(
      {pool_.concat(plus, magnitudes_), pool_.concat(minus, pool_.without(magnitudes_, large))});
}

Expr Numbers::from(const Decimal& bound) { return signed_from(bound, kEmpty, regex("-")); }

Expr Numbers::up_to(const Decimal& bound) { return signed_from(-bound, regex("-"), kEmpty); }

}  // namespace sailfin::grammar
