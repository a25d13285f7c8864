#pragma once

#include <string>

#include "text/template/syntax.h"

namespace sailfin::jinja {

/// Runs a template in a sandbox of its own. Throws Refusal if it calls `raise_exception`, and
/// Error, naming the line, if it fails in any other way.
std::string render(const Block& program, const Dict& variables, std::size_t max_steps = kMaxSteps);

}  // namespace sailfin::jinja
