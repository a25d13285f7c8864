#pragma once

#include <vector>

#include "core/json.h"
#include "text/grammar/schema/formulas.h"
#include "text/grammar/schema/numbers.h"

namespace sailfin::grammar {

Formula numeral_claim(Formulas& formulas, const Numerals& numerals);
/// For `enum` and `const`.
Formula equals_one_of(Formulas& formulas, Numbers& numbers, const std::vector<const Json*>& values);

}  // namespace sailfin::grammar
