#pragma once

#include <map>
#include <string>

#include "core/json.h"
#include "sailfin/engine.h"

namespace sailfin::binding {

/// What the keyword arguments of Python's LLM() ask for.
struct Keywords {
  EngineOptions options;
  /// For the download alone. The command line sets these for its whole process, which is not
  /// Sailfin's here.
  std::map<std::string, std::string> download_environment;
};

/// Treats each key of the object as the flag of that name. Throws Error.
Keywords read_keywords(const Json& object);

}  // namespace sailfin::binding
