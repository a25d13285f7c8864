#pragma once

#include <optional>
#include <string_view>

#include "text/grammar/automaton/symbols.h"

namespace sailfin::grammar {

// Each gives nothing for a name that it does not know.
/// For the letter of `\d`, `\s`, `\w` or their capitals, as ECMAScript has them.
std::optional<SymbolSet> shorthand_class(char letter);
/// The same as Python and Rust have them: for all of Unicode.
std::optional<SymbolSet> wide_shorthand_class(char letter);
/// For the `alpha` of `[:alpha:]`.
std::optional<SymbolSet> posix_class(std::string_view name);
/// For the `L` of `\p{L}`.
std::optional<SymbolSet> unicode_class(std::string_view name);

/// With the other case of each letter.
SymbolSet in_any_case(const SymbolSet& characters);

}  // namespace sailfin::grammar
