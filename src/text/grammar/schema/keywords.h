#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "core/json.h"
#include "text/grammar/schema/formulas.h"

namespace sailfin::grammar {

/// Which keywords are left out. Each level adds to the one before, and none has `type`, `required`
/// or `enum`.
enum class Leniency : std::uint8_t {
  kNone,
  /// Those that would be refused.
  kUnsupported,
  /// Those that multiply the ways to meet a schema. `oneOf` counts as `anyOf`.
  kCombinations,
  /// Those that need a search for a string or a number, and `anyOf` within `allOf`.
  kPatterns,
};

struct Reading {
  Formula formula = kAlways;
  std::set<std::string> left_out;
};

/// Takes the keywords of all drafts from 4 to 2020-12. Throws Error, which names one and its place.
Reading read_keywords(Formulas& formulas, const Json& schema, Leniency leniency);

}  // namespace sailfin::grammar
