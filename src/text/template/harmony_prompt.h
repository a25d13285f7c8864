#pragma once

#include <functional>
#include <string>

#include "text/template/parsed_conversation.h"

namespace sailfin {

using RenderTemplate = std::function<std::string(ParsedConversation)>;

/// Whether it is gpt-oss's, going by how it writes a call.
bool writes_harmony(const RenderTemplate& render);

/// The model's template writes the system and developer messages, and the dialogue is written as
/// OpenAI's library does. The template has no place for text between reasoning and a call or for a
/// second call, quotes every result, and takes quadratic time. Throws RequestError.
std::string write_harmony_prompt(ParsedConversation conversation, const RenderTemplate& render);

}  // namespace sailfin
