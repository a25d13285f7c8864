#pragma once

#include <deque>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/grammar/schema/shapes.h"

namespace sailfin::grammar {

/// What stands around and between the items of an array or the members of an object.
struct Punctuation {
  Expr open = kEmpty;
  Expr separator = kEmpty;
  Expr close = kEmpty;
};

/// A way to write values. This class lays out arrays and objects; one that derives from it spells
/// the parts. All expressions that they return are over bytes.
class Notation {
 public:
  explicit Notation(Shapes& shapes) : shapes_(shapes), pool_(shapes.formulas().pool()) {}
  virtual ~Notation() = default;

  /// A rule, which has no body before finish().
  Expr value(Formula formula);
  /// Defines the rules that have been asked for.
  virtual void finish();
  /// The objects alone, finished.
  Expr arguments(Formula formula);

 protected:
  virtual Punctuation punctuation(Types type) = 0;
  virtual Expr string(Expr text) = 0;
  /// Over code points.
  virtual Expr texts_of(Formula formula) { return shapes_.scalars(formula, kString); }
  virtual Expr item(Formula formula) = 0;
  /// `named` is null unless `names` is that one name.
  virtual Expr member(Expr names, const Claim* named, Formula formula) = 0;
  /// Whether the declared members come by the alphabet, and not in their own order.
  virtual bool sorts_members() const { return false; }
  // These two throw TooCostly unless the notation can.
  /// All that follows the opening of an array with items that differ.
  virtual Expr unique_items(const Shape& shape);
  /// So many members with names that differ.
  virtual Expr distinct_members(const std::vector<Shape::Extras>& kinds, Count count);

  Shapes& shapes_;
  Expressions& pool_;

 private:
  /// A rule whose body is made later, so that no depth of nesting needs a stack.
  Expr later(std::function<Expr()> body);
  Expr objects(Formula formula);
  Expr any_of_types(Formula formula);
  Expr array(const Shape& shape);
  Expr counted_items(const Shape& shape);
  Expr items_with_matches(const Shape& shape);
  Expr object(const Shape& shape);
  Expr any_member(const std::vector<Shape::Extras>& kinds);
  Expr extra_members(const Shape& shape, const std::vector<Shape::Extras>& kinds, Count before);
  /// From `least` to `most` of them, and at least one.
  Expr list(Expr part, Expr separator, Count least, Count most);

  std::unordered_map<Formula, Expr> values_;
  std::deque<std::pair<Expr, std::function<Expr()>>> undefined_;
};

}  // namespace sailfin::grammar
