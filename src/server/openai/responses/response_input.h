#pragma once

#include "chat/chat_request.h"
#include "core/json_field.h"

namespace sailfin {

/// Fills in the messages and the ending from `instructions` and `input`. Throws RequestError.
void read_response_input(const JsonField& fields, bool takes_images, ChatRequest& chat);

}  // namespace sailfin
