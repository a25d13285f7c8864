#pragma once

// The keywords that are about whatever other keywords have not covered.

#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "text/grammar/schema/formulas.h"

namespace sailfin::grammar {

class SubschemaReader {
 public:
  virtual ~SubschemaReader() = default;

  virtual Formula formula_of(const Json& schema) = 0;
  /// That the schema fails.
  virtual Formula denial_of(const Json& schema) = 0;
  virtual Expr names_matching(const std::string& pattern) = 0;
  /// Of `$ref` or its like, which the schema has.
  virtual const Json& target_of(const Json& schema, std::string_view keyword) = 0;
};

struct CoveredNames {
  std::vector<Expr> listed;
  Expr matching = kNothing;
};

/// By `properties` and `patternProperties`.
CoveredNames names_declared_in(const Json& schema, Formulas& formulas, SubschemaReader& reader);
/// The values of all other names meet `value`.
Formula others_meet(Formulas& formulas, CoveredNames covered, Formula value);

/// For `unevaluatedItems` or `unevaluatedProperties`, as `subject` says. Throws Error.
Formula unevaluated_meet(const Json& schema, Types subject, Formula value, Formulas& formulas,
                         SubschemaReader& reader);

}  // namespace sailfin::grammar
