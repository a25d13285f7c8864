#include "text/grammar/schema/formulas.h"

#include <span>
#include <unordered_set>
#include <utility>

namespace sailfin::grammar {

using Kind = Claim::Kind;

Types Claim::subject() const {
  if (kind >= Kind::kMemberCount) return kObject;
  if (kind >= Kind::kItemCount) return kArray;
  if (kind == Kind::kNumeral) return kNumber;
  return kind == Kind::kText ? kString : kAllTypes;
}

Formulas::Formulas(Expressions& pool) : pool_(pool) {
  make({.kind = Kind::kAll});
  make({.kind = Kind::kAny});
}

Formula Formulas::make(Claim claim) {
  constexpr std::size_t kStepsOfLookUp = 4;
  pool_.spend(kStepsOfLookUp + claim.parts.size() + claim.exempt.size());
  const auto [entry, is_new] =
      numbers_.try_emplace(std::move(claim), static_cast<Formula>(claims_.size()));
  if (is_new) {
    const Claim& kept = entry->first;
    claims_.push_back(&kept);
    pool_.hold(sizeof(Claim) + kept.name.size() + std::span(kept.parts).size_bytes() +
               std::span(kept.exempt).size_bytes());
  }
  return entry->second;
}

Formula Formulas::negation(Formula formula) {
  if (formula == kAlways) return kNever;
  if (formula == kNever) return kAlways;
  const Claim& claim = (*this)[formula];
  return claim.kind == Kind::kNot ? claim.part() : make({.kind = Kind::kNot, .parts = {formula}});
}

Formula Formulas::type(Count types) {
  if (types == kAllTypes) return kAlways;
  return types == 0 ? kNever : make({.kind = Kind::kType, .count = types});
}

Formula Formulas::named(Kind kind, const std::string& name, std::vector<Formula> parts) {
  return make(
      {.kind = kind, .parts = std::move(parts), .text = pool_.characters_of(name), .name = name});
}

Formula Formulas::declare_reference() {
  targets_.push_back(kNever);
  return make({.kind = Kind::kReference, .index = static_cast<Count>(targets_.size() - 1)});
}

Formula Formulas::combine(Kind kind, const std::vector<Formula>& parts) {
  const Formula decisive = kind == Kind::kAll ? kNever : kAlways;
  std::vector<Formula> kept;
  std::unordered_set<Formula> seen;
  for (const Formula& part : parts) {
    if (part == decisive) return decisive;
    const Claim& claim = (*this)[part];
    const std::span inner = claim.kind == kind ? std::span(claim.parts) : std::span(&part, 1);
    pool_.spend(inner.size());
    for (const Formula each : inner) {
      if (seen.insert(each).second) kept.push_back(each);
    }
  }
  return kept.size() == 1 ? kept[0] : make({.kind = kind, .parts = std::move(kept)});
}

}  // namespace sailfin::grammar
