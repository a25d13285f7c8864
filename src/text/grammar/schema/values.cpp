#include "text/grammar/schema/values.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

namespace sailfin::grammar {
namespace {

using Kind = Claim::Kind;

Formula equals_array(Formulas& formulas, Numbers& numbers, const Json& array) {
  const auto size = static_cast<Count>(array.size());
  std::vector<Formula> parts = {
      formulas.type(kArray),
      formulas.make({.kind = Kind::kItemCount, .count = size, .most = size})};
  for (Count index = 0; index < size; ++index) {
    const Formula item = equals_one_of(formulas, numbers, {&array[index]});
    parts.push_back(formulas.make({.kind = Kind::kItem, .parts = {item}, .index = index}));
  }
  return formulas.all(parts);
}

Formula equals_object(Formulas& formulas, Numbers& numbers, const Json& object) {
  std::vector<Formula> parts = {formulas.type(kObject)};
  Claim no_others = {.kind = Kind::kMembers, .parts = {kNever}, .text = kAnyText};
  for (const auto& [name, value] : object.items()) {
    parts.push_back(
        formulas.named(Kind::kProperty, name, {equals_one_of(formulas, numbers, {&value})}));
    parts.push_back(formulas.named(Kind::kRequired, name));
    no_others.exempt.push_back(formulas[parts.back()].text);
  }
  std::ranges::sort(no_others.exempt);
  parts.push_back(formulas.make(std::move(no_others)));
  return formulas.all(parts);
}

}  // namespace

Formula numeral_claim(Formulas& formulas, const Numerals& numerals) {
  return formulas.make(
      {.kind = Kind::kNumeral, .text = numerals.meeting, .opposite = numerals.failing});
}

Formula equals_one_of(Formulas& formulas, Numbers& numbers,
                      const std::vector<const Json*>& values) {
  Expressions& pool = formulas.pool();
  Count types = 0;
  std::vector<Expr> texts;
  std::vector<const Json*> numerals;
  std::vector<Formula> ways;
  for (const Json* value : values) {
    if (value->is_string()) {
      types |= kString;
      texts.push_back(pool.characters_of(value->get_ref<const std::string&>()));
    } else if (value->is_number()) {
      types |= kNumber;
      numerals.push_back(value);
    } else if (value->is_structured()) {
      ways.push_back((value->is_array() ? equals_array : equals_object)(formulas, numbers, *value));
    } else if (value->is_null()) {
      types |= kNull;
    } else {
      types |= *value == true ? kTrue : kFalse;
    }
  }
  const Formula text = formulas.make({.kind = Kind::kText, .text = pool.either(std::move(texts))});
  const Formula numeral =
      numerals.empty() ? kAlways : numeral_claim(formulas, numbers.one_of(numerals));
  ways.push_back(formulas.all({formulas.type(types), text, numeral}));
  return formulas.any(ways);
}

}  // namespace sailfin::grammar
