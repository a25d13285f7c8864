#pragma once

#include "text/grammar/schema/formulas.h"
#include "text/grammar/schema/schema.h"

namespace sailfin::grammar {

/// The bytes of the values that meet the formula. Throws Error for an unknown style, and TooCostly
/// for keywords that cannot be enforced together or in that style.
Expr write_in_style(Formulas& formulas, Formula formula, const SchemaOptions& options);

}  // namespace sailfin::grammar
