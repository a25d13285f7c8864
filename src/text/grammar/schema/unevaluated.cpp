#include "text/grammar/schema/unevaluated.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/grammar/schema/document.h"

namespace sailfin::grammar {
namespace {

using Kind = Claim::Kind;

constexpr std::size_t kMostCases = 256;

/// What is evaluated, at least, if a condition holds.
struct Coverage {
  Formula condition = kAlways;
  CoveredNames names;
  Count items = 0;

  bool is_empty() const { return names.listed.empty() && names.matching == kNothing && items == 0; }
};

/// A valid instance meets the condition of one that has all that is evaluated in it.
using Cases = std::vector<Coverage>;

class CoverageFinder {
 public:
  CoverageFinder(Types subject, Formulas& formulas, SubschemaReader& reader)
      : subject_(subject), formulas_(formulas), reader_(reader) {}

  Cases cases_of(const Json& schema, bool is_outermost = false) {
    const Nesting nesting;
    Cases cases = {own_coverage(schema, is_outermost)};
    for (const char* keyword : {"$ref", "$dynamicRef", "$recursiveRef"}) {
      if (find_keyword(schema, keyword) == nullptr) continue;
      cases = product(cases, cases_of(reader_.target_of(schema, keyword)));
    }
    for (const Json& part : children(schema, "allOf")) cases = product(cases, cases_of(part));
    for (const Json& part : children(schema, "anyOf")) {
      cases = product(cases, or_none(given(reader_.formula_of(part), part)));
    }
    Cases one;
    for (const Json& part : children(schema, "oneOf")) {
      std::ranges::move(given(reader_.formula_of(part), part), std::back_inserter(one));
    }
    cases = product(cases, or_none(std::move(one)));
    for (const auto& [name, part] : children(schema, "dependentSchemas").items()) {
      if (subject_ != kObject) break;
      cases = product(cases, or_none(given(formulas_.named(Kind::kRequired, name), part)));
    }
    const Json* test = find_keyword(schema, "if");
    return test != nullptr ? product(cases, conditional(schema, *test)) : cases;
  }

 private:
  static const Json& children(const Json& schema, const char* keyword) {
    static const Json kNone = Json::array();
    const Json* found = find_keyword(schema, keyword);
    return found != nullptr ? *found : kNone;
  }

  Coverage own_coverage(const Json& schema, bool is_outermost) {
    const auto has = [&](const char* keyword) { return find_keyword(schema, keyword) != nullptr; };
    if (subject_ == kObject) {
      const bool has_all =
          has("additionalProperties") || (!is_outermost && has("unevaluatedProperties"));
      return {.names = has_all ? CoveredNames{.matching = kAnyText}
                               : names_declared_in(schema, formulas_, reader_)};
    }
    if (has("contains")) fail("it cannot be used with contains");
    const Json& items = children(schema, "items");
    const bool has_rest = items.is_array() ? has("items") && has("additionalItems") : true;
    if (has_rest || (!is_outermost && has("unevaluatedItems"))) return {.items = kUnbounded};
    return {.items =
                static_cast<Count>(std::max(items.size(), children(schema, "prefixItems").size()))};
  }

  Cases given(Formula condition, const Json& schema) {
    return product({{.condition = condition}}, cases_of(schema));
  }

  static Cases or_none(Cases cases) {
    std::erase_if(cases, [](const Coverage& each) { return each.is_empty(); });
    cases.emplace_back();
    return cases;
  }

  Cases conditional(const Json& schema, const Json& test) {
    Cases cases =
        product(given(reader_.formula_of(test), test), cases_of(children(schema, "then")));
    std::ranges::move(given(reader_.denial_of(test), children(schema, "else")),
                      std::back_inserter(cases));
    return or_none(std::move(cases));
  }

  Cases product(const Cases& firsts, const Cases& seconds) {
    if (firsts.size() * seconds.size() > kMostCases) {
      fail("what is evaluated depends on more than {} cases; use additionalProperties", kMostCases);
    }
    Cases cases;
    for (const Coverage& first : firsts) {
      for (Coverage both : seconds) {
        std::vector<Expr>& listed = both.names.listed;
        listed.insert(listed.end(), first.names.listed.begin(), first.names.listed.end());
        std::ranges::sort(listed);
        listed.erase(std::ranges::unique(listed).begin(), listed.end());
        formulas_.pool().spend(listed.size());
        both.names.matching = formulas_.pool().either({first.names.matching, both.names.matching});
        both.items = std::max(first.items, both.items);
        both.condition = formulas_.all({first.condition, both.condition});
        cases.push_back(std::move(both));
      }
    }
    return cases;
  }

  Types subject_;
  Formulas& formulas_;
  SubschemaReader& reader_;
};

}  // namespace

CoveredNames names_declared_in(const Json& schema, Formulas& formulas, SubschemaReader& reader) {
  Expressions& pool = formulas.pool();
  CoveredNames names;
  if (const Json* map = find_keyword(schema, "properties"); map != nullptr && map->is_object()) {
    for (const auto& entry : map->items()) names.listed.push_back(pool.characters_of(entry.key()));
  }
  if (const Json* map = find_keyword(schema, "patternProperties")) {
    for (const auto& entry : map->items()) {
      names.matching = pool.either({names.matching, reader.names_matching(entry.key())});
    }
  }
  return names;
}

Formula others_meet(Formulas& formulas, CoveredNames covered, Formula value) {
  std::ranges::sort(covered.listed);
  const Expr others = formulas.pool().complement(covered.matching);
  const Formula claim = formulas.make({.kind = Kind::kMembers,
                                       .parts = {value},
                                       .text = others,
                                       .exempt = std::move(covered.listed)});
  if (value == kNever) return claim;
  return formulas.all({claim, formulas.make({.kind = Kind::kOffers, .text = kAnyText})});
}

Formula unevaluated_meet(const Json& schema, Types subject, Formula value, Formulas& formulas,
                         SubschemaReader& reader) {
  std::vector<Formula> ways = {formulas.type(kAllTypes & ~subject)};
  for (Coverage& each : CoverageFinder(subject, formulas, reader).cases_of(schema, true)) {
    Formula rest = kAlways;
    if (subject == kObject) {
      rest = others_meet(formulas, std::move(each.names), value);
    } else if (each.items != kUnbounded) {
      rest = formulas.make({.kind = Kind::kItemsFrom, .parts = {value}, .index = each.items});
    }
    ways.push_back(formulas.all({formulas.type(subject), each.condition, rest}));
  }
  return formulas.any(ways);
}

}  // namespace sailfin::grammar
