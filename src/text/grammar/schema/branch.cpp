#include "text/grammar/schema/branch.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace sailfin::grammar {
namespace {

using Kind = Claim::Kind;

template <typename T>
std::optional<T> take_first(std::vector<T>& queue) {
  if (queue.empty()) return std::nullopt;
  const T first = queue.front();
  queue.erase(queue.begin());
  return first;
}

void add_once(std::vector<Formula>& list, Formula formula) {
  if (std::ranges::find(list, formula) == list.end()) list.push_back(formula);
}

}  // namespace

bool Branch::absorb(Formula formula, bool holds) {
  const Claim& claim = formulas()[formula];
  formulas().pool().spend(1 + (choices_.size() + denials_.size()) / 16);
  if ((claim.subject() & type_) == 0) return holds;
  const Nesting nesting;
  switch (claim.kind) {
    case Kind::kType:
      return ((claim.count & type_) != 0) == holds;
    case Kind::kNot:
      return absorb(claim.part(), !holds);
    case Kind::kReference:
      return absorb(formulas().target_of(formula), holds);
    case Kind::kAll:
    case Kind::kAny:
      if ((claim.kind == Kind::kAll) == holds) {
        return std::ranges::all_of(claim.parts, [&](Formula part) { return absorb(part, holds); });
      }
      add_once(holds ? choices_ : denials_, formula);
      return !claim.parts.empty();
    default:
      if (!holds) return absorb(opposite_of(claim));
      apply(formula);
      return shape_.least <= shape_.most;
  }
}

void Branch::apply(Formula formula) {
  const Claim& claim = formulas()[formula];
  std::vector<Formula>& items = shape_.first_items;
  switch (claim.kind) {
    case Kind::kItemCount:
    case Kind::kMemberCount:
      shape_.least = std::max(shape_.least, claim.count);
      shape_.most = std::min(shape_.most, claim.most);
      break;
    case Kind::kItem:
      if (claim.index >= items.size()) items.resize(claim.index + 1, shape_.other_items);
      narrow(items[claim.index], claim.part());
      break;
    case Kind::kItemsFrom:
      if (claim.index > items.size()) items.resize(claim.index, shape_.other_items);
      for (Formula& item : std::span(items).subspan(claim.index)) narrow(item, claim.part());
      narrow(shape_.other_items, claim.part());
      break;
    case Kind::kContains:
      if (std::ranges::count(shape_.contains, &claim) == 0) shape_.contains.push_back(&claim);
      break;
    case Kind::kUnique:
      shape_.is_unique = true;
      break;
    case Kind::kRequired:
      property(claim).is_required = true;
      break;
    case Kind::kProperty:
      narrow(property(claim).value, claim.part());
      break;
    case Kind::kMembers:
      add_once(shape_.member_rules, formula);
      for (Shape::Property& each : shape_.properties) {
        if (covers(claim, *each.named)) narrow(each.value, claim.part());
      }
      break;
    case Kind::kNames: {
      const Expr others = formulas().pool().complement(shapes_->scalars(claim.part(), kString));
      apply(formulas().make({.kind = Kind::kMembers, .parts = {kNever}, .text = others}));
      break;
    }
    case Kind::kSomeMember:
      witnesses_.push_back(&claim);
      break;
    case Kind::kListsProperties:
      lists_properties_ = true;
      break;
    case Kind::kDeclares:
      declared_.push_back(&claim);
      break;
    case Kind::kOffers:
      offered_ = formulas().pool().either({offered_, claim.text});
      break;
    default:
      break;
  }
}

/// Among values of its own type. An array with a repeated item is never asked for.
Formula Branch::opposite_of(const Claim& claim) const {
  Formulas& all = formulas();
  const Formula unmet = claim.parts.empty() ? kNever : all.negation(claim.part());
  const Formula has_index = all.make({.kind = Kind::kItemCount, .count = claim.index + 1});
  switch (claim.kind) {
    case Kind::kItemCount:
    case Kind::kMemberCount:
    case Kind::kContains:
      return outside(claim);
    case Kind::kItem:
      return all.all({has_index, all.make({Kind::kItem, {unmet}, claim.index})});
    case Kind::kItemsFrom:
      if (unmet == kAlways || unmet == kNever) return all.all({has_index, unmet});
      return all.make(
          {.kind = Kind::kContains, .parts = {unmet}, .index = claim.index, .count = 1});
    case Kind::kRequired:
      return all.named(Kind::kProperty, claim.name, {kNever});
    case Kind::kProperty:
      return all.all({all.named(Kind::kRequired, claim.name),
                      all.named(Kind::kProperty, claim.name, {unmet})});
    case Kind::kMembers:
      return all.make({.kind = Kind::kSomeMember,
                       .parts = {unmet},
                       .text = claim.text,
                       .exempt = claim.exempt});
    case Kind::kNames:
      return all.make({.kind = Kind::kSomeMember,
                       .parts = {kAlways},
                       .text = shapes_->scalars(unmet, kString)});
    default:
      return kNever;
  }
}

/// The same claim with a count below or above its range.
Formula Branch::outside(const Claim& claim) const {
  const auto with_range = [&](Count least, Count most) {
    Claim other = claim;
    other.count = least;
    other.most = most;
    return formulas().make(std::move(other));
  };
  return formulas().any(
      {claim.count > 0 ? with_range(0, claim.count - 1) : kNever,
       claim.most < kUnbounded ? with_range(claim.most + 1, kUnbounded) : kNever});
}

bool Branch::covers(const Claim& rule, const Claim& named) const {
  return !std::ranges::binary_search(rule.exempt, named.text) &&
         formulas().pool().matches(rule.text, named.name);
}

Shape::Property& Branch::property(const Claim& named) {
  std::vector<Shape::Property>& properties = shape_.properties;
  formulas().pool().spend(properties.size() / 32 + shape_.member_rules.size());
  const auto found = std::ranges::find(
      properties, named.text, [](const Shape::Property& each) { return each.named->text; });
  if (found != properties.end()) return *found;
  Formula value = formulas().pool().matches(shape_.extra_names, named.name) ? kAlways : kNever;
  for (const Formula rule : shape_.member_rules) {
    if (covers(formulas()[rule], named)) narrow(value, formulas()[rule].part());
  }
  return properties.emplace_back(Shape::Property{.named = &named, .value = value});
}

bool Branch::is_viable() {
  formulas().pool().spend(1 + (shape_.properties.size() + shape_.first_items.size()) / 8);
  Count required = 0;
  for (const Shape::Property& each : shape_.properties) {
    if (each.is_required && (++required > shape_.most || !shapes_->may_hold(each.value))) {
      return false;
    }
  }
  const Count checked = std::min<std::size_t>(shape_.least, shape_.first_items.size() + 1);
  for (Count index = 0; type_ == kArray && index < checked; ++index) {
    if (!shapes_->may_hold(shape_.item(index))) return false;
  }
  return std::ranges::all_of(shape_.contains, [&](const Claim* claim) {
    const bool is_among_others = claim->count > 0 && claim->index >= shape_.first_items.size();
    return !is_among_others ||
           shapes_->may_hold(formulas().all({shape_.other_items, claim->part()}));
  });
}

std::optional<Formula> Branch::take_choice() { return take_first(choices_); }

std::optional<Formula> Branch::take_denial() {
  close();
  return take_first(denials_);
}

Branch Branch::copy() const {
  formulas().pool().spend(4 + (shape_.properties.size() + shape_.first_items.size() +
                               choices_.size() + denials_.size() + declared_.size()) /
                                  8);
  return *this;
}

void Branch::fork(std::span<const Formula> parts, bool holds, std::vector<Branch>& to) const {
  for (const Formula part : std::views::reverse(parts)) {
    const Kind kind = formulas()[part].kind;
    if (!holds && kind >= Kind::kListsProperties) continue;
    Branch branch = copy();
    if (branch.absorb(part, holds) && branch.is_viable()) to.push_back(std::move(branch));
  }
}

void Branch::fork_on_witness(std::vector<Branch>& to) {
  Expressions& pool = formulas().pool();
  const Claim& wanted = **take_first(witnesses_);
  for (const Shape::Property& each : shape_.properties) {
    if (!covers(wanted, *each.named)) continue;
    const bool is_met =
        each.is_required &&
        !shapes_->may_hold(formulas().all({each.value, formulas().negation(wanted.part())}));
    if (!is_met) continue;
    to.push_back(std::move(*this));
    return;
  }
  for (std::size_t index = 0; index < shape_.properties.size(); ++index) {
    if (!covers(wanted, *shape_.properties[index].named)) continue;
    Branch branch = copy();
    branch.shape_.properties[index].is_required = true;
    narrow(branch.shape_.properties[index].value, wanted.part());
    if (branch.is_viable()) to.push_back(std::move(branch));
  }
  // One extra member stands for all, as two might get the same name.
  Shape::Extras extra = shape_.witness.value_or(Shape::Extras());
  extra.names = pool.without(pool.both({extra.names, wanted.text}), pool.either(wanted.exempt));
  narrow(extra.value, wanted.part());
  shape_.witness = extra;
  if (!shapes_->extras_of(shape_, extra).empty()) to.push_back(std::move(*this));
}

Branch Branch::for_probe() const {
  Branch probe = copy();
  probe.denials_.clear();
  return probe;
}

Shape Branch::finish() && {
  close();
  return std::move(shape_);
}

/// An object that lists its properties gets no others, unless it needs more than it lists.
void Branch::close() {
  if (!std::exchange(lists_properties_, false) || shape_.extra_names != kAnyText) return;
  for (const Claim* named : std::exchange(declared_, {})) property(*named);
  const auto is_possible = [](const Shape::Property& each) { return each.value != kNever; };
  if (offered_ != kNothing ||
      shape_.least <= std::ranges::count_if(shape_.properties, is_possible)) {
    shape_.extra_names = offered_;
  }
}

}  // namespace sailfin::grammar
