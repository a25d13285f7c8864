#pragma once

#include <string>

#include "core/json.h"

namespace sailfin {

/// Spells out what XGrammar would miss in a JSON Schema, such as a required property that has no
/// schema of its own. Throws Error for what it would ignore without a word, or if it is too large.
std::string prepare_schema(Json schema);

/// The same for each part of a structural tag, whose schemas also get the bound on white space.
std::string prepare_structural_tag(Json tag);

/// Without a bound, a model that is denied what it wants to say may write spaces for ever.
inline constexpr int kMostSpaces = 16;

}  // namespace sailfin
