#pragma once

#include "sailfin/request.h"
#include "server/fields.h"
#include "text/reply/reply_parser.h"

namespace sailfin {

// Both throw RequestError.
/// Whether `tool_choice` is "required" or names a function.
bool forces_call(const Fields& fields);
/// Allows nothing but such calls, in the format's syntax.
Constraint forced_calls(const Fields& fields, const ReplyFormat& format);

}  // namespace sailfin
