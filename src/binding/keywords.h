#pragma once

#include "core/json.h"
#include "sailfin/engine.h"

namespace sailfin::binding {

struct Keywords {
  EngineOptions options;
  bool honours_priority = true;
};

/// Treats each keyword argument of Python's LLM() as the flag of that name. Throws Error.
///
/// The flags about the hub hold for a whole process, so only the one that `downloads` obeys them.
Keywords read_keywords(const Json& object, bool downloads);

/// The keywords that a script's command line should have, as python/sailfin/engine/arg_utils.py
/// reads them.
Json describe_keywords();

}  // namespace sailfin::binding
