#pragma once

#include <compare>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "text/grammar/schema/formulas.h"
#include "text/grammar/schema/numbers.h"

namespace sailfin::grammar {

/// One way for an array or an object to meet a formula, with no choice left in it but those within
/// its items and members.
struct Shape {
  struct Property {
    /// A claim with its name.
    const Claim* named = nullptr;
    Formula value = kAlways;
    bool is_required = false;
  };

  /// Members that are not declared.
  struct Extras {
    Expr names = kAnyText;
    Formula value = kAlways;
  };

  /// Items or members.
  Count least = 0;
  Count most = kUnbounded;

  std::vector<Formula> first_items;
  Formula other_items = kAlways;
  std::vector<const Claim*> contains;
  bool is_unique = false;

  std::vector<Property> properties;
  /// The claims about all members. They are in the values of `properties` already.
  std::vector<Formula> member_rules;
  Expr extra_names = kAnyText;
  /// One such member must be there.
  std::optional<Extras> witness;

  Formula item(Count index) const {
    return index < first_items.size() ? first_items[index] : other_items;
  }
};

class Branch;

/// Works out the values that meet a formula, type by type. Its methods throw Error.
class Shapes {
 public:
  explicit Shapes(Formulas& formulas) : formulas_(formulas), numbers_(formulas.pool()) {}

  Formulas& formulas() const { return formulas_; }

  /// For a type other than array and object. kAnyText stands for null or a boolean.
  Expr scalars(Formula formula, Types type);
  /// For an array or an object.
  std::vector<Shape> containers(Formula formula, Types type);
  /// The names beside the declared ones, in parts that do not overlap, each with its values.
  std::vector<Shape::Extras> extras_of(const Shape& shape, const Shape::Extras& wanted = {});
  Formula integers();
  /// Rules out the numerals whose value Numbers does not know.
  Formula comparable_numbers();
  /// False only if no value meets it.
  bool may_hold(Formula formula);

 private:
  Expr scalars(Formula formula, Types type, bool holds);
  /// With `is_probe`, stops at the first, which need not meet all of the claims.
  std::vector<Shape> expand(Branch start, bool is_probe);

  Formulas& formulas_;
  Numbers numbers_;
  std::map<std::tuple<Formula, Types, bool>, Expr> scalars_;
  std::set<Formula> open_references_;
  std::unordered_map<Formula, bool> may_hold_;
  int probe_depth_ = 0;
};

}  // namespace sailfin::grammar
