#pragma once

#include <optional>

#include "sailfin/request.h"
#include "text/grammar/automaton/expressions.h"
#include "text/grammar/automaton/vocabulary.h"

namespace sailfin::grammar {

/// The whole reply, with its rules settled. Throws Error if no reply can match.
Expr translate(Expressions& pool, const Vocabulary& vocabulary, const Constraint& constraint,
               const std::optional<Reasoning>& reasoning);

}  // namespace sailfin::grammar
