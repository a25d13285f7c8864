#pragma once

#include <string>

#include "sailfin/engine.h"
#include "text/template/parsed_conversation.h"

namespace sailfin {

/// The model's template writes the system and developer messages, and the dialogue is written as
/// OpenAI's library does. The template has no place for text between reasoning and a call or for a
/// second call, quotes every result, and takes quadratic time. Throws RequestError.
std::string write_harmony_prompt(ParsedConversation conversation, const Engine& engine);

}  // namespace sailfin
