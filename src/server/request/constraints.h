#pragma once

#include <optional>
#include <string>

#include "sailfin/request.h"
#include "server/request/fields.h"

namespace sailfin {

/// From whichever of the many fields for one the request has. Throws RequestError.
std::optional<Constraint> read_constraint(const JsonField& fields);

/// From a format of the Responses API, whose schema lies beside its type. Throws RequestError.
std::optional<Constraint> read_flat_format(const Json& value, const std::string& field);

/// The field that read_constraint reads, or empty.
std::string answer_constraint_field(const JsonField& fields);

/// The field that constrains the reply, `tool_choice` and strict `tools` included. Empty if none
/// does.
std::string constraint_field(const JsonField& fields);

/// Whether it has one, well-formed or not.
bool asks_for_constraint(const JsonField& fields);

}  // namespace sailfin
