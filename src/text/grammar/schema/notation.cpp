#include "text/grammar/schema/notation.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>

namespace sailfin::grammar {
namespace {

/// The optional properties from one on are a choice. A rule after so many keeps those short.
constexpr std::size_t kPropertiesPerRule = 32;
/// Each item is laid out for each subset of them.
constexpr std::size_t kMostContains = 8;

Count less(Count count, Count taken) {
  return count == kUnbounded ? count : count - std::min(count, taken);
}

/// As Jinja's dictsort has them.
Shape with_sorted_members(Shape shape) {
  const auto lower = [](unsigned char byte) { return std::tolower(byte); };
  std::ranges::stable_sort(shape.properties, [&](const auto& one, const auto& other) {
    const auto& [first, first_value, is_first_required] = one;
    const auto& [second, second_value, is_second_required] = other;
    return std::ranges::lexicographical_compare(first->name, second->name, {}, lower, lower);
  });
  return shape;
}

}  // namespace

Expr Notation::value(Formula formula) {
  const auto found = values_.find(formula);
  if (found != values_.end()) return found->second;
  return values_[formula] = later([this, formula] { return any_of_types(formula); });
}

Expr Notation::objects(Formula formula) {
  std::vector<Expr> ways;
  for (const Shape& shape : shapes_.containers(formula, kObject)) {
    ways.push_back(sorts_members() ? object(with_sorted_members(shape)) : object(shape));
  }
  return pool_.concat(punctuation(kObject).open, pool_.either(std::move(ways)));
}

Expr Notation::arguments(Formula formula) {
  const Expr all = objects(formula);
  finish();
  return all;
}

void Notation::finish() {
  for (; !undefined_.empty(); undefined_.pop_front()) {
    pool_.define(undefined_.front().first, undefined_.front().second());
  }
}

Expr Notation::unique_items(const Shape& /*shape*/) {
  throw TooCostly("uniqueItems cannot be enforced in this model's syntax for calls");
}

Expr Notation::distinct_members(const std::vector<Shape::Extras>& /*kinds*/, Count /*count*/) {
  throw TooCostly("minProperties cannot be enforced in this model's syntax for calls");
}

Expr Notation::later(std::function<Expr()> body) {
  return undefined_.emplace_back(pool_.declare_rule(), std::move(body)).first;
}

Expr Notation::any_of_types(Formula formula) {
  std::vector<Expr> ways;
  for (const auto& [type, word] : {std::pair(kNull, "null"), {kTrue, "true"}, {kFalse, "false"}}) {
    if (shapes_.scalars(formula, type) != kNothing) ways.push_back(pool_.bytes_of(word));
  }
  ways.push_back(pool_.spelled(shapes_.scalars(formula, kNumber), Spelling::kUtf8));
  ways.push_back(string(texts_of(formula)));
  std::vector<Expr> arrays;
  for (const Shape& shape : shapes_.containers(formula, kArray)) arrays.push_back(array(shape));
  ways.push_back(pool_.concat(punctuation(kArray).open, pool_.either(std::move(arrays))));
  ways.push_back(objects(formula));
  return pool_.either(std::move(ways));
}

Expr Notation::list(Expr part, Expr separator, Count least, Count most) {
  if (most == 0) return kNothing;
  return pool_.concat(part,
                      pool_.repeat(pool_.concat(separator, part), less(least, 1), less(most, 1)));
}

Expr Notation::array(const Shape& shape) {
  const bool is_unique = shape.is_unique && shape.most > 1;
  if (shape.contains.empty()) return is_unique ? unique_items(shape) : counted_items(shape);
  if (is_unique) throw TooCostly("uniqueItems cannot be enforced with contains, not or oneOf here");
  return items_with_matches(shape);
}

Expr Notation::counted_items(const Shape& shape) {
  const auto [open, separator, close] = punctuation(kArray);
  const auto first_count = static_cast<Count>(shape.first_items.size());
  Expr items = pool_.concat(list(item(shape.other_items), separator, less(shape.least, first_count),
                                 less(shape.most, first_count)),
                            close);
  for (Count count = first_count; count > 0; --count) {
    const Expr rest =
        pool_.either({count >= shape.least ? close : kNothing, pool_.concat(separator, items)});
    items = count <= shape.most ? pool_.concat(item(shape.first_items[count - 1]), rest) : kNothing;
  }
  return pool_.either({shape.least == 0 ? close : kNothing, items});
}

/// A rule for each count of the items so far and of their matches, as far as counts matter.
Expr Notation::items_with_matches(const Shape& shape) {
  if (shape.contains.size() > kMostContains) {
    throw TooCostly("too many claims of contains, not and oneOf are about one array");
  }
  Formulas& formulas = shapes_.formulas();
  const auto [open, separator, close] = punctuation(kArray);
  Count last_length =
      std::max<Count>({shape.least, 1, static_cast<Count>(shape.first_items.size())});
  for (const Claim* claim : shape.contains) last_length = std::max(last_length, claim->index);
  if (shape.most != kUnbounded) last_length = shape.most;

  // The matches of each claim, and then the length.
  using Counts = std::vector<Count>;
  std::map<Counts, Expr> rules;
  std::vector<Counts> unbuilt;
  const auto rule_after = [&](const Counts& counts) {
    if (rules.try_emplace(counts, kNothing).second) {
      unbuilt.push_back(counts);
      pool_.hold(4 * sizeof(Counts));
      rules[counts] = pool_.declare_rule();
    }
    return rules[counts];
  };
  const Expr start = rule_after(Counts(shape.contains.size() + 1));
  while (!unbuilt.empty()) {
    const Counts counts = std::move(unbuilt.back());
    unbuilt.pop_back();
    const Count length = counts.back();
    bool may_close = length >= shape.least;
    struct Way {
      Formula item;
      Counts counts;
    };
    std::vector<Way> ways;
    if (length < shape.most) ways.push_back({shape.item(length), counts});
    for (std::size_t index = 0; index < shape.contains.size(); ++index) {
      const Claim& claim = *shape.contains[index];
      may_close = may_close && counts[index] >= claim.count;
      const bool is_bounded = claim.most != kUnbounded;
      if (length < claim.index || (!is_bounded && counts[index] == claim.count)) continue;
      for (Way& way : std::exchange(ways, {})) {
        // Without an upper bound, a match may go uncounted.
        const Formula other = is_bounded ? formulas.negation(claim.part()) : kAlways;
        ways.push_back({formulas.all({way.item, other}), way.counts});
        way.item = formulas.all({way.item, claim.part()});
        if (++way.counts[index] <= claim.most && shapes_.may_hold(way.item)) ways.push_back(way);
      }
    }
    std::vector<Expr> items;
    for (Way& way : ways) {
      way.counts.back() = std::min(length + 1, last_length);
      items.push_back(pool_.concat(item(way.item), rule_after(way.counts)));
    }
    const Expr more = pool_.concat(length > 0 ? separator : kEmpty, pool_.either(std::move(items)));
    pool_.define(rules[counts], pool_.either({may_close ? close : kNothing, more}));
  }
  return start;
}

/// The declared members in their order, and then the others. It is built from the end, once for
/// each count of the members before, as far as counts matter.
Expr Notation::object(const Shape& shape) {
  const Punctuation marks = punctuation(kObject);
  const std::vector<Shape::Extras> kinds = shapes_.extras_of(shape);
  const std::size_t declared = shape.properties.size();
  const bool is_capped = shape.most < (kinds.empty() ? declared : kUnbounded);
  const auto last_count = static_cast<Count>(
      std::min<std::size_t>(is_capped ? shape.most : std::max<Count>(shape.least, 1), declared));

  std::vector<Expr> members(last_count + 1);
  for (Count count = 0; count <= last_count; ++count) {
    members[count] = pool_.concat(extra_members(shape, kinds, count), marks.close);
  }
  bool needs_more = shape.witness.has_value();
  const auto rest_after = [&](Count count) {
    return pool_.either({!needs_more && count >= shape.least ? marks.close : kNothing,
                         pool_.concat(count > 0 ? marks.separator : kEmpty, members[count])});
  };
  for (std::size_t index = declared; index-- > 0;) {
    const auto& [named, value, is_required] = shape.properties[index];
    if (value == kNever && !is_required) continue;
    const Expr own = member(named->text, named, value);
    for (Count count = 0; count <= std::min<std::size_t>(last_count, index); ++count) {
      const Expr rest = count < shape.most ? rest_after(std::min(count + 1, last_count)) : kNothing;
      Expr from_here =
          pool_.either({pool_.concat(own, rest), is_required ? kNothing : members[count]});
      if (index % kPropertiesPerRule == kPropertiesPerRule - 1) {
        from_here = later([from_here] { return from_here; });
      }
      members[count] = from_here;
    }
    needs_more = needs_more || is_required;
  }
  return rest_after(0);
}

Expr Notation::any_member(const std::vector<Shape::Extras>& kinds) {
  std::vector<Expr> ways;
  ways.reserve(kinds.size());
  for (const auto& [names, value] : kinds) ways.push_back(member(names, nullptr, value));
  return pool_.either(std::move(ways));
}

/// One or more. A name may come again, which replaces its member. So those that must be counted
/// differ, and the witness comes last.
Expr Notation::extra_members(const Shape& shape, const std::vector<Shape::Extras>& kinds,
                             Count before) {
  const Expr separator = punctuation(kObject).separator;
  const Count least = less(shape.least, before);
  const Count most = less(shape.most, before);
  if (kinds.empty() || most == 0) return kNothing;
  const Expr any = any_member(kinds);
  const Count first_count = std::max<Count>(least, 1);
  const Expr first = least > 1 ? distinct_members(kinds, least) : any;
  const auto run_of = [&](Count count) {
    if (count < first_count) return kNothing;
    return pool_.concat(first,
                        pool_.repeat(pool_.concat(separator, any), 0, less(count, first_count)));
  };
  if (!shape.witness) return run_of(most);
  const Expr others = pool_.concat(run_of(less(most, 1)), separator);
  return pool_.concat(least > 1 ? others : pool_.optional(others),
                      any_member(shapes_.extras_of(shape, *shape.witness)));
}

}  // namespace sailfin::grammar
