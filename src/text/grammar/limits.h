#pragma once

// XGrammar cannot be stopped, and spells out some short constraints at great length. So what it
// would spell out is counted first, in parts that take one or two KB each.

#include <string_view>

namespace sailfin {

/// For text that is copied.
inline constexpr double kBytesPerPart = 8;

/// Throws Error if a constraint with so many parts is too large to compile.
void check_parts(double parts);

/// For something that may occur up to `count` times.
double parts_of_repeat(double count);

/// For a regular expression, or a grammar in EBNF or Lark.
double parts_of_text(std::string_view text);

}  // namespace sailfin
