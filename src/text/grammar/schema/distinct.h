#pragma once

// No grammar can say that items differ. So after each one the expression pauses, reads the item
// back from the reply, and goes on with one that leaves it out.

#include <vector>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

struct UniqueItems {
  /// For each place. The last is for all later ones too.
  std::vector<Expr> items;
  Count least = 0;
  Count most = kUnbounded;
  Expr spaces = kEmpty;
};

/// A JSON array from its first item to its end.
Expr unique_json_items(Expressions& pool, UniqueItems array);

struct DistinctMembers {
  struct Kind {
    /// Over code points.
    Expr names = kNothing;
    /// All that follows the colon.
    Expr value = kNothing;
  };

  std::vector<Kind> kinds;
  Count count = 0;
  Expr spaces = kEmpty;
};

/// Members of a JSON object, with the commas between them.
Expr distinct_json_members(Expressions& pool, DistinctMembers members);

}  // namespace sailfin::grammar
