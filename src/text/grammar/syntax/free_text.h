#pragma once

// Text that is free until a marker comes. All of these are about bytes.

#include <string>
#include <vector>

#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

/// Any of the texts. Throws Error if one is empty.
Expr markers_of(Expressions& pool, const std::vector<std::string>& texts);
Expr text_without(Expressions& pool, Expr markers);
/// Any text up to and including `marker`, in which none of `markers` ends sooner.
Expr text_through(Expressions& pool, Expr marker, Expr markers);
/// `part`, which ends at the first place where it can.
Expr shortest(Expressions& pool, Expr part);
Expr at_most_characters(Expressions& pool, Expr part, Count characters);
/// Any run of neighbouring chunks.
Expr substrings_of(Expressions& pool, const std::vector<std::string>& chunks);

struct Trigger {
  Expr marker = kNothing;
  /// What must follow it.
  Expr body = kNothing;
};

/// Free text in which each trigger starts its body. If it `loops`, free text follows a body again.
Expr dispatch_text(Expressions& pool, const std::vector<Trigger>& triggers, Expr excluded,
                   bool loops);
/// The same for markers that are tokens, between any number of `free` ones.
Expr dispatch_tokens(Expressions& pool, const std::vector<Trigger>& triggers, Expr free,
                     bool loops);

}  // namespace sailfin::grammar
