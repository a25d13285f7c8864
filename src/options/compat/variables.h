#pragma once

#include "sailfin/engine.h"

namespace sailfin {

/// `options`, with what other engines' environment variables ask for. An option that is set wins.
/// Throws Error for a value that makes no sense.
EngineOptions with_foreign_variables(EngineOptions options);

/// Logs the variables that are set and change nothing here. Throws Error for one that asks for what
/// Sailfin lacks.
void review_foreign_variables();

}  // namespace sailfin
