#pragma once

#include <cstdint>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

/// The runs of digits, with or without a fraction, whose value is a multiple of `factor` / 10 to
/// the power of `decimals`. At most `most_digits` come before the point.
Expr multiples_pattern(Expressions& pool, std::uint64_t factor, Count decimals, Count most_digits);

}  // namespace sailfin::grammar
