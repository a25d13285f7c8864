#pragma once

#include <xgrammar/compiler.h>

#include "sailfin/request.h"

namespace sailfin {

/// Throws if the constraint is malformed, or if XGrammar would enforce only part of it.
xgrammar::CompiledGrammar translate(const Constraint& constraint,
                                    const xgrammar::TokenizerInfo& vocabulary,
                                    xgrammar::GrammarCompiler compiler);

}  // namespace sailfin
