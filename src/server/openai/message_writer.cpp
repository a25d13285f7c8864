#include "server/openai/message_writer.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "server/reply/random_id.h"

namespace sailfin {

void MessageWriter::write(const ReplyOptions& options, const std::string& echo,
                          std::string_view text, bool is_last, Json& message) {
  std::string reasoning;
  std::string content = echo;
  std::vector<Json> calls;
  for (ChatEvent& event : parser_.push(text, is_last)) {
    if (event.kind == ChatEvent::Kind::kReasoning) {
      reasoning += event.text;
    } else if (event.kind == ChatEvent::Kind::kContent) {
      content += event.text;
    } else {
      write_call(options, std::move(event), calls);
    }
  }
  const bool has_more = !reasoning.empty() || !calls.empty();
  message["content"] = content.empty() && has_more ? Json() : Json(std::move(content));
  if (!reasoning.empty() && options.includes_reasoning) {
    message["reasoning"] = reasoning;
    message["reasoning_content"] = std::move(reasoning);
  }
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
}

void MessageWriter::write_call(const ReplyOptions& options, ChatEvent event,
                               std::vector<Json>& calls) {
  const bool begins = event.kind == ChatEvent::Kind::kCall;
  if (begins) ++call_count_;
  if (begins || calls.empty()) {
    Json& call = calls.emplace_back();
    if (options.stream) call["index"] = call_count_ - 1;
    if (begins) {
      call["id"] = new_call_id(*options.format.calls, "call_");
      call["type"] = "function";
      call["function"]["name"] = std::move(event.text);
    }
    call["function"]["arguments"] = "";
  }
  if (!begins) calls.back()["function"]["arguments"].get_ref<std::string&>() += event.text;
}

}  // namespace sailfin
