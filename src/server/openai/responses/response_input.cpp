#include "server/openai/responses/response_input.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <string>
#include <utility>
#include <vector>

#include "server/openai/responses/response_tools.h"
#include "text/template/json_value.h"

namespace sailfin {
namespace {

/// Those that have been read, and where their images go.
struct Messages : std::vector<Message> {
  ImageSources* images = nullptr;
};

/// The items of one reply make one turn. A second text, or a second piece of reasoning, begins the
/// next, unless that would part a call from its result.
Message& assistant_turn(Messages& messages, bool (*has_such_item)(const Message&)) {
  const bool goes_on = !messages.empty() && messages.back().role == "assistant" &&
                       (!messages.back().calls.empty() || !has_such_item(messages.back()));
  if (!goes_on) messages.push_back({.role = "assistant"});
  return messages.back();
}

void read_message(const JsonField& item, Messages& messages) {
  const std::string& role = item["role"].text();
  if (role != "user" && role != "assistant" && role != "system" && role != "developer") {
    item["role"].refuse_text("user, assistant, system, developer");
  }
  if (!item["content"].is_present()) item["content"].refuse("is required");
  std::string text = read_content(item["content"], role == "user" ? messages.images : nullptr);
  if (role != "assistant") return messages.push_back({.role = role, .content = std::move(text)});
  const auto has_text = [](const Message& turn) { return !turn.content.empty(); };
  add_line(assistant_turn(messages, has_text).content, text);
}

/// What one of Codex's agents tells another. Only OpenAI's own models get it encrypted.
void read_agent_message(const JsonField& item, Messages& messages) {
  Message& message = messages.emplace_back(Message{.role = "user"});
  for (const JsonField& part : item["content"].items()) {
    const char* key = part["type"].choose<const char*>(
        {{"input_text", "text"}, {"encrypted_content", "encrypted_content"}});
    message.content += part[key].text();
  }
}

/// What another server has encrypted is of no use here, so its summary stands in for it.
void read_reasoning(const JsonField& item, Messages& messages) {
  std::string text;
  for (const char* key : {"content", "summary"}) {
    if (!text.empty() || !item[key].is_present()) continue;
    for (const JsonField& part : item[key].items()) add_line(text, part["text"].text());
  }
  if (text.empty()) return;
  Message& turn =
      assistant_turn(messages, [](const Message& last) { return last.reasoning.has_value(); });
  add_line(turn.reasoning ? *turn.reasoning : turn.reasoning.emplace(), text);
}

void add_call(const JsonField& item, std::string name, std::string arguments, Messages& messages) {
  assistant_turn(messages, [](const Message&) {
    return false;
  }).calls.push_back({item.text("call_id").value_or(""), std::move(name), std::move(arguments)});
}

void read_function_call(const JsonField& item, Messages& messages) {
  add_call(item, read_function_name(item), read_arguments(item), messages);
}

void read_custom_call(const JsonField& item, Messages& messages) {
  const Json arguments = {{kCustomToolInput, item["input"].text()}};
  add_call(item, read_function_name(item), jinja::spaced_json(arguments), messages);
}

void read_search_call(const JsonField& item, Messages& messages) {
  add_call(item, kToolSearch, read_arguments(item), messages);
}

void add_result(const JsonField& item, std::string text, Messages& messages) {
  messages.push_back(
      {.role = "tool", .content = std::move(text), .call_id = item.text("call_id").value_or("")});
}

void read_result(const JsonField& item, Messages& messages) {
  if (!item["output"].is_present()) item["output"].refuse("is required");
  add_result(item, read_result_content(item["output"], messages.images), messages);
}

/// The tools themselves join the request's.
void read_search_result(const JsonField& item, Messages& messages) {
  const std::vector<std::string> names = read_function_names(item["tools"]);
  add_result(item,
             names.empty()
                 ? "No tools were found."
                 : fmt::format("These tools can now be called: {}", fmt::join(names, ", ")),
             messages);
}

void refuse_reference(const JsonField& item, Messages& /*messages*/) {
  item.refuse("refers to a stored item, but this server stores none; send the item itself");
}

void read_item(const JsonField& item, Messages& messages) {
  if (!item["type"].is_present()) {
    const bool is_reference = item.find("id") != nullptr && item.find("role") == nullptr;
    return (is_reference ? refuse_reference : read_message)(item, messages);
  }
  using Reader = void (*)(const JsonField&, Messages&);
  item["type"].choose<Reader>({{"message", read_message},
                               {"agent_message", read_agent_message},
                               {"reasoning", read_reasoning},
                               {"function_call", read_function_call},
                               {"function_call_output", read_result},
                               {"custom_tool_call", read_custom_call},
                               {"custom_tool_call_output", read_result},
                               {"tool_search_call", read_search_call},
                               {"tool_search_output", read_search_result},
                               {"additional_tools", [](const JsonField&, Messages&) {}},
                               {"item_reference", refuse_reference}})(item, messages);
}

/// As in vLLM, such a message at the end of the input is continued.
bool is_unfinished_answer(const JsonField& item) {
  const std::optional<std::string> status = item.text("status");
  return item.text("role") == "assistant" && (status == "incomplete" || status == "in_progress");
}

}  // namespace

void read_response_input(const JsonField& fields, bool takes_images, ChatRequest& chat) {
  Messages messages;
  if (takes_images) messages.images = &chat.images;
  const std::string instructions = fields.text("instructions").value_or("");
  if (!instructions.empty()) messages.push_back({.role = "system", .content = instructions});
  const JsonField input = fields["input"];
  input.require(input.is_text() || input.is_array(), "a string or an array of items");
  if (input.is_text()) messages.push_back({.role = "user", .content = input.text()});
  const std::vector<JsonField> items = input.is_text() ? std::vector<JsonField>() : input.items();
  for (const JsonField& item : items) read_item(item, messages);
  if (messages.empty()) input.refuse("must hold at least one message");
  if (!items.empty() && is_unfinished_answer(items.back()) && messages.back().calls.empty()) {
    chat.ending = ChatRequest::Ending::kInFinalMessage;
  }
  chat.messages = std::move(messages);
}

}  // namespace sailfin
