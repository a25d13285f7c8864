#pragma once

#include <optional>
#include <span>
#include <vector>

#include "text/grammar/schema/shapes.h"

namespace sailfin::grammar {

/// A Shape in the making. It takes in all that is certain first, then forks on each choice, and
/// last on each conjunction that must fail: by then most of those fail anyway.
class Branch {
 public:
  Branch(Shapes& shapes, Types type) : shapes_(&shapes), type_(type) {}

  /// Takes in that the formula holds, or that it fails. False if that cannot be.
  bool absorb(Formula formula, bool holds = true);
  /// False only if no value has this shape.
  bool is_viable();

  /// A formula of kAny that must hold.
  std::optional<Formula> take_choice();
  bool has_denial_or_witness() const { return !denials_.empty() || !witnesses_.empty(); }
  /// A formula of kAll that must fail.
  std::optional<Formula> take_denial();
  /// Adds a branch for each part.
  void fork(std::span<const Formula> parts, bool holds, std::vector<Branch>& to) const;
  /// Adds a branch for each member that may be the one that a kSomeMember asks for.
  void fork_on_witness(std::vector<Branch>& to);
  /// Without what it still has to fail.
  Branch for_probe() const;
  Shape finish() &&;

 private:
  Formulas& formulas() const { return shapes_->formulas(); }
  Branch copy() const;
  void apply(Formula formula);
  Formula opposite_of(const Claim& claim) const;
  Formula outside(const Claim& claim) const;
  bool covers(const Claim& rule, const Claim& named) const;
  Shape::Property& property(const Claim& named);
  void narrow(Formula& value, Formula more) const { value = formulas().all({value, more}); }
  void close();

  Shapes* shapes_;
  Types type_;
  Shape shape_;
  std::vector<Formula> choices_;
  std::vector<Formula> denials_;
  std::vector<const Claim*> witnesses_;

  bool lists_properties_ = false;
  std::vector<const Claim*> declared_;
  Expr offered_ = kNothing;
};

}  // namespace sailfin::grammar
