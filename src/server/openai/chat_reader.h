#pragma once

#include "chat/chat_request.h"
#include "server/request/fields.h"

/// Reads the chat in a request of OpenAI's API. All of these throw RequestError.
namespace sailfin {

/// The template's variables and its switches for reasoning, in a chat that has no messages yet.
ChatRequest read_template_settings(const JsonField& fields);

std::optional<std::int64_t> read_reasoning_budget(const JsonField& fields);

/// What the text of the prompt depends on.
ChatRequest read_conversation(const JsonField& fields, bool takes_images);

/// All but `sampling` and `tokenizing`, which it shares with a completion.
ChatRequest read_chat(const JsonField& fields, bool takes_images);

/// For a chat that has been read. Its images all follow the server's settings.
void refuse_image_settings(const JsonField& fields, const ChatRequest& chat);

/// Whether `tool_choice` is "required" or names a function.
bool forces_call(const JsonField& fields);

/// Whether the model may call a tool that is strict.
bool has_strict_tool(const JsonField& fields);

}  // namespace sailfin
