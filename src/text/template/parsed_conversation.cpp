#include "text/template/parsed_conversation.h"

#include "core/error.h"

namespace sailfin {

ParsedConversation parse_conversation(const Conversation& conversation, ImageSources* images) {
  return {.messages = read_messages(parse_field(conversation.messages, "messages"), images),
          .variables = parse_variables(conversation.variables),
          .add_generation_prompt = conversation.add_generation_prompt,
          .continue_final_message = conversation.continue_final_message,
          .chat_template = conversation.chat_template};
}

void check_ending(const ParsedConversation& conversation) {
  if (conversation.continue_final_message && conversation.add_generation_prompt) {
    reject("continue_final_message",
           "continue_final_message needs add_generation_prompt to be false");
  }
}

Conversation conversation_with_a_call() {
  return {.messages = R"([{"role": "user", "content": "Hi"},
          {"role": "assistant", "tool_calls": [{"id": "abcdefghi", "type": "function",
            "function": {"name": "probe", "arguments": {"key": "value"}}}]},
          {"role": "tool", "tool_call_id": "abcdefghi", "content": "Done"}])",
          .variables = R"({"tools": [{"type": "function", "function": {"name": "probe",
          "description": "Probes", "parameters": {"type": "object", "required": ["key"],
          "properties": {"key": {"type": "string", "description": "A key"}}}}}]})"};
}

}  // namespace sailfin
