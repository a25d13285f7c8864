#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

/// A claim about one JSON value. Equal formulas have one number.
enum class Formula : std::uint32_t {};

inline constexpr Formula kAlways{0};
inline constexpr Formula kNever{1};

/// Bits. The booleans are apart, as no other claim tells them apart.
enum Types : Count {
  kNull = 1,
  kTrue = 2,
  kFalse = 4,
  kNumber = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAllTypes = 127,
};

struct Claim {
  /// From kText on, each is about one type, and holds for any value of another.
  enum class Kind : std::uint8_t {
    kAll,
    kAny,
    kNot,
    kReference,  ///< To Formulas::target_of
    kType,       ///< One of the types in `count`

    kText,     ///< A string matches `text`.
    kNumeral,  ///< A number does if it is written as `text`, and does not if written as `opposite`.

    kItemCount,  ///< An array has from `count` to `most` items.
    kItem,       ///< Its item at `index` meets the part.
    kItemsFrom,  ///< All from `index` on do.
    kContains,   ///< From `count` to `most` of those do.
    kUnique,

    kMemberCount,  ///< An object has from `count` to `most` members.
    kRequired,     ///< It has `name`.
    kProperty,     ///< If it has `name`, its value meets the part.
    kMembers,      ///< So does that of each name that matches `text` and is not `exempt`.
    kSomeMember,   ///< There is one such member, at least.
    kNames,        ///< Each name meets the part.
    // These always hold. They say which of the members that are valid a model may write.
    kListsProperties,  ///< Only those that are declared or offered
    kDeclares,         ///< `name`, after the others
    kOffers,           ///< Any name that matches `text`
  };

  Kind kind = Kind::kAll;
  std::vector<Formula> parts;
  Count index = 0;
  Count count = 0;
  Count most = kUnbounded;
  /// Over code points. With a `name`, it is that name.
  Expr text = kNothing;
  Expr opposite = kNothing;
  std::string name;
  /// Sorted.
  std::vector<Expr> exempt;

  Formula part() const { return parts.front(); }
  /// All the types for a claim that is about no single one.
  Types subject() const;
  auto operator<=>(const Claim&) const = default;
};

class Formulas {
 public:
  explicit Formulas(Expressions& pool);

  Expressions& pool() const { return pool_; }
  const Claim& operator[](Formula formula) const {
    return *claims_[static_cast<std::size_t>(formula)];
  }

  Formula make(Claim claim);
  /// The order is kept, as it is that of the properties.
  Formula all(const std::vector<Formula>& parts) { return combine(Claim::Kind::kAll, parts); }
  Formula any(const std::vector<Formula>& parts) { return combine(Claim::Kind::kAny, parts); }
  Formula negation(Formula formula);
  Formula type(Count types);
  /// One of the kinds that have a name.
  Formula named(Claim::Kind kind, const std::string& name, std::vector<Formula> parts = {});

  /// It may be used before its target is known.
  Formula declare_reference();
  Formula& target_of(Formula reference) { return targets_[(*this)[reference].index]; }

 private:
  Formula combine(Claim::Kind kind, const std::vector<Formula>& parts);

  Expressions& pool_;
  std::map<Claim, Formula> numbers_;
  std::vector<const Claim*> claims_;
  std::vector<Formula> targets_;
};

}  // namespace sailfin::grammar
