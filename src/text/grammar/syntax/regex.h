#pragma once

#include <string_view>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

// These take ECMAScript's syntax, and what Python and PCRE add that does not clash with it. They
// give expressions over code points, and throw Error for all else.

/// The texts that the pattern matches whole. `flags` may hold i, s and u.
Expr regex_match(Expressions& pool, std::string_view pattern, std::string_view flags = "");
/// The texts in which the pattern is found.
Expr regex_search(Expressions& pool, std::string_view pattern);

}  // namespace sailfin::grammar
