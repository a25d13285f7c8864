#pragma once

// The readers of each kind of source. They give expressions over bytes and tokens, whose rules are
// not settled yet, and throw Error for what they cannot enforce.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.h"
#include "text/grammar/automaton/expressions.h"
#include "text/grammar/automaton/vocabulary.h"

namespace sailfin::grammar {

inline bool is_ebnf(std::string_view grammar) {
  return grammar.find("::=") != std::string_view::npos;
}

/// GBNF with XGrammar's macros and options. It starts at `root`.
Expr read_ebnf(Expressions& pool, const Vocabulary& vocabulary, std::string_view source);
/// Lark with llguidance's extensions. It starts at `start`.
Expr read_lark(Expressions& pool, const Vocabulary& vocabulary, std::string_view source);

struct StructuralTag {
  Expr whole = kNothing;
  /// The name and the arguments of each tool in it.
  std::vector<std::pair<std::string, Expr>> tools;
};

/// XGrammar's JSON: an object with a `format`.
StructuralTag read_structural_tag(Expressions& pool, const Vocabulary& vocabulary, const Json& tag);

}  // namespace sailfin::grammar
