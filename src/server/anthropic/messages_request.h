#pragma once

#include <cstdint>
#include <string>

#include "chat/chat.h"
#include "core/json_field.h"

/// Reads the requests of Anthropic's Messages API.
namespace sailfin::anthropic {

// These two throw RequestError.
PreparedChat read_request(const JsonField& fields, const Engine& engine, const ChatStyle& style);
/// Of the whole prompt, however long it is.
std::int64_t count_tokens(const JsonField& fields, const Engine& engine, const ChatStyle& style);

/// Whether the reply is to follow a grammar. False for a body that will be refused.
bool asks_for_grammar(const JsonField& fields);

/// Renames the field in an error from Engine::submit to the one that the client sent.
RequestError in_messages_terms(const RequestError& error, const JsonField& fields);

}  // namespace sailfin::anthropic
