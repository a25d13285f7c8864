#pragma once

#include <optional>

#include "chat/chat_request.h"
#include "chat/syntax/format.h"

namespace sailfin {

/// What all that follows the reasoning must match in a chat, from its `tool_choice`, its strict
/// tools and the constraint on its answer. Throws RequestError.
std::optional<Constraint> constraint_of(const ChatRequest& chat, const ReplyFormat& reply);

/// Whether calls are an alternative to such an answer. A structural tag places them itself.
bool excludes_calls(const std::optional<Constraint>& answer);

}  // namespace sailfin
