#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "sailfin/engine.h"
#include "text/template/messages.h"

namespace sailfin {

/// A Conversation whose JSON has been read.
struct ParsedConversation {
  /// At least one.
  std::vector<Message> messages;
  /// An object.
  Json variables = Json::object();
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  std::string chat_template;
  /// As in EngineInfo.
  std::string image_placeholder;
};

/// Throws RequestError, naming the field.
ParsedConversation parse_conversation(const Conversation& conversation,
                                      ImageSources* images = nullptr);
/// Throws RequestError if it asks both to continue its last message and for a new one.
void check_ending(const ParsedConversation& conversation);

/// Shows how a template writes a call of a tool, which is named "probe".
Conversation conversation_with_a_call();

}  // namespace sailfin
