#pragma once

#include <string_view>

#include "text/template/value.h"

/// Reads the JSON of a Conversation. Both readers throw RequestError, naming the field.
namespace sailfin {

/// At least one message, each a dict in the shape that templates expect: `content` is a string,
/// null fields and empty `tool_calls` are gone, and tool arguments are parsed if they are JSON.
jinja::Values read_messages(std::string_view json);

/// In such messages, empties the tool arguments that are no object. Returns whether there were any.
bool empty_broken_arguments(jinja::Values& messages);

/// The further variables. `tools` and `documents` are always among them, if only as none.
jinja::Dict read_variables(std::string_view json);

}  // namespace sailfin
