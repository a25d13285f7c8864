#include "text/template/parsed_conversation.h"

namespace sailfin {

ParsedConversation parse_conversation(const Conversation& conversation, ImageSources* images) {
  return {.messages = read_messages(parse_field(conversation.messages, "messages"), images),
          .variables = parse_variables(conversation.variables),
          .add_generation_prompt = conversation.add_generation_prompt,
          .continue_final_message = conversation.continue_final_message,
          .chat_template = conversation.chat_template};
}

}  // namespace sailfin
