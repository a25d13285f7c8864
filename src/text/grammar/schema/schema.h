#pragma once

// A JSON Schema becomes an expression in three steps:
//
//   keywords   the document, with its references, becomes a formula over simple claims
//   shapes     the formula is multiplied out into the strings, numbers, arrays and objects it
//   allows notations  those are written as JSON, or as a model's syntax for the arguments of a call

#include <string>
#include <vector>

#include "core/json.h"
#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

/// Without a bound, a model that is denied what it wants to say may write spaces for ever.
inline constexpr Count kMostSpaces = 16;

struct SchemaOptions {
  /// "json", or one of those in notations.cpp.
  std::string style = "json";
  Count most_spaces = kMostSpaces;
  /// No string may hold one of these.
  std::vector<std::string> excluded;
  /// Whose parameters these are, for errors and the log. May be empty.
  std::string tool;
  /// If not, a keyword that cannot be enforced is logged and left out, and not refused.
  bool is_strict = true;
};

/// Every text that it matches is valid. Throws Error, which names the keyword and its place.
Expr read_schema(Expressions& pool, const Json& schema, const SchemaOptions& options);

}  // namespace sailfin::grammar
