#include "text/grammar/schema/shapes.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/error.h"
#include "text/grammar/schema/branch.h"
#include "text/grammar/schema/values.h"

namespace sailfin::grammar {
namespace {

using Kind = Claim::Kind;

/// Of a map.
constexpr std::size_t kEntryBytes = 64;
constexpr std::size_t kMostShapes = 2048;
/// How far into a value may_hold() looks.
constexpr int kMostProbeDepth = 8;

}  // namespace

Expr Shapes::scalars(Formula formula, Types type) {
  const Expr texts = scalars(formula, type, /*holds=*/true);
  return type == kNumber ? formulas_.pool().both({numbers_.any(), texts}) : texts;
}

Expr Shapes::scalars(Formula formula, Types type, bool holds) {
  Expressions& pool = formulas_.pool();
  const Claim& claim = formulas_[formula];
  const auto all_or_none = [holds](bool is_met) { return is_met == holds ? kAnyText : kNothing; };
  if ((claim.subject() & type) == 0) return all_or_none(true);
  if (claim.kind == Kind::kType) return all_or_none((claim.count & type) != 0);
  if (claim.kind == Kind::kText) return holds ? claim.text : pool.complement(claim.text);
  if (claim.kind == Kind::kNumeral) return holds ? claim.text : claim.opposite;

  const std::tuple key(formula, type, holds);
  if (const auto found = scalars_.find(key); found != scalars_.end()) return found->second;
  const Nesting nesting;
  pool.spend(1 + claim.parts.size());
  pool.hold(kEntryBytes);
  if (claim.kind == Kind::kNot) return scalars_[key] = scalars(claim.part(), type, !holds);
  if (claim.kind == Kind::kReference) {
    if (!open_references_.insert(formula).second) fail("a $ref leads in a circle");
    const Expr texts = scalars(formulas_.target_of(formula), type, holds);
    open_references_.erase(formula);
    return scalars_[key] = texts;
  }
  std::vector<Expr> parts;
  parts.reserve(claim.parts.size());
  for (const Formula part : claim.parts) parts.push_back(scalars(part, type, holds));
  const bool needs_all = (claim.kind == Kind::kAll) == holds;
  return scalars_[key] = needs_all ? pool.both(std::move(parts)) : pool.either(std::move(parts));
}

std::vector<Shape> Shapes::containers(Formula formula, Types type) {
  Branch start(*this, type);
  return start.absorb(formula) ? expand(std::move(start), false) : std::vector<Shape>();
}

Formula Shapes::integers() { return numeral_claim(formulas_, numbers_.integers()); }

Formula Shapes::comparable_numbers() {
  return numeral_claim(formulas_, {.meeting = numbers_.comparable()});
}

bool Shapes::may_hold(Formula formula) {
  if (probe_depth_ == kMostProbeDepth) return formula != kNever;
  // This also answers for a formula that is met again within itself.
  const auto [entry, is_new] = may_hold_.try_emplace(formula, true);
  if (!is_new) return entry->second;
  for (const Types type : {kNull, kTrue, kFalse, kString, kNumber}) {
    if (formulas_.pool().is_live(scalars(formula, type))) return true;
  }
  ++probe_depth_;
  const bool may = std::ranges::any_of(std::array{kArray, kObject}, [&](Types type) {
    Branch start(*this, type);
    return start.absorb(formula) && !expand(std::move(start), /*is_probe=*/true).empty();
  });
  --probe_depth_;
  return may_hold_[formula] = may;
}

std::vector<Shape> Shapes::expand(Branch start, bool is_probe) {
  std::vector<Shape> shapes;
  std::vector<Branch> open;
  open.push_back(std::move(start));
  while (!open.empty() && (shapes.empty() || !is_probe)) {
    Branch branch = std::move(open.back());
    open.pop_back();
    if (!branch.is_viable()) continue;
    if (const std::optional<Formula> choice = branch.take_choice()) {
      branch.fork(formulas_[*choice].parts, /*holds=*/true, open);
    } else if (is_probe || !branch.has_denial_or_witness()) {
      shapes.push_back(std::move(branch).finish());
    } else if (const std::optional<Formula> denied = branch.take_denial()) {
      // Most branches of a `oneOf` rule each other out as they are.
      Branch probe = branch.for_probe();
      if (probe.absorb(*denied) && !expand(std::move(probe), /*is_probe=*/true).empty()) {
        branch.fork(formulas_[*denied].parts, /*holds=*/false, open);
      } else {
        open.push_back(std::move(branch));
      }
    } else {
      branch.fork_on_witness(open);
    }
    if (shapes.size() + open.size() > kMostShapes) {
      throw TooCostly(fmt::format(
          "anyOf, oneOf, not, if and dependencies combine in more than {} ways; use fewer, or give "
          "the branches of oneOf a required property that tells them apart",
          kMostShapes));
    }
  }
  return shapes;
}

std::vector<Shape::Extras> Shapes::extras_of(const Shape& shape, const Shape::Extras& wanted) {
  Expressions& pool = formulas_.pool();
  std::vector<Shape::Extras> parts = {{pool.both({shape.extra_names, wanted.names}), wanted.value}};
  for (const Formula rule : shape.member_rules) {
    const Claim& claim = formulas_[rule];
    for (const auto& [names, value] : std::exchange(parts, {})) {
      for (const Shape::Extras part :
           {Shape::Extras{pool.both({names, claim.text}), formulas_.all({value, claim.part()})},
            Shape::Extras{pool.without(names, claim.text), value}}) {
        if (may_hold(part.value) && pool.is_live(part.names)) parts.push_back(part);
      }
    }
  }
  std::vector<Expr> declared;
  declared.reserve(shape.properties.size());
  for (const Shape::Property& property : shape.properties) declared.push_back(property.named->text);
  const Expr any_declared = pool.either(std::move(declared));
  for (Shape::Extras& part : parts) part.names = pool.without(part.names, any_declared);
  std::erase_if(parts, [&](const Shape::Extras& part) { return !pool.is_live(part.names); });
  return parts;
}

}  // namespace sailfin::grammar
