#pragma once

#include <memory>

#include "text/template/arguments.h"
#include "text/template/syntax.h"

namespace sailfin::jinja {

/// The variables of one block. A macro keeps the scope that defines it alive.
struct Scope {
  std::shared_ptr<const Scope> outer;
  Dict variables;
};

Value evaluate(const Expression& expression, const Scope& scope);

/// An expression's value, which is not copied if it is a literal or a variable. That is sound
/// within one statement, since no expression can assign to a variable of the scopes around it.
class Evaluated {
 public:
  Evaluated(const Expression& expression, const Scope& scope);
  Evaluated(const Evaluated&) = delete;
  Evaluated& operator=(const Evaluated&) = delete;

  const Value& operator*() const { return borrowed_ != nullptr ? *borrowed_ : own_; }
  const Value* operator->() const { return &**this; }

 private:
  const Value* borrowed_;
  Value own_;
};

/// The arguments of a call, a filter or a test.
Arguments evaluate_arguments(const Expression& call, const Scope& scope);

/// Assigns to the target of a `set`, a `for` or a `with`.
void assign(const Expression& target, const Value& value, Scope& scope);

}  // namespace sailfin::jinja
