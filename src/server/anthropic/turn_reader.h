#pragma once

#include <vector>

#include "chat/chat_style.h"
#include "core/json_field.h"
#include "text/template/messages.h"

namespace sailfin::anthropic {

/// The blocks of a `content`, which has none if it is a string or absent. Throws RequestError.
std::vector<JsonField> blocks_of(const JsonField& content);

/// Reads `system` and `messages`, and gives at least one message. Throws RequestError.
std::vector<Message> read_turns(const JsonField& fields, const ChatStyle& style,
                                ImageSources* images);

}  // namespace sailfin::anthropic
