#pragma once

#include "chat/chat_request.h"
#include "core/json_field.h"

/// Both throw RequestError.
namespace sailfin::anthropic {

/// The tools on offer at the end of the conversation, which may load, add and remove some. Those
/// that came later are last, so that the prompt keeps as long a prefix as it can.
Tools read_tools(const JsonField& fields);

ToolChoice read_tool_choice(const JsonField& fields);

}  // namespace sailfin::anthropic
