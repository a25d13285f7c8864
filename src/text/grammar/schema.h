#pragma once

#include "core/json.h"

namespace sailfin {

/// Spells out what XGrammar would miss in a JSON Schema, such as a required property that has no
/// schema of its own. Throws Error for what it would ignore without a word.
void prepare_schema(Json& schema);

}  // namespace sailfin
