#include "text/template/marked_chat.h"

#include <fmt/core.h>

#include <charconv>
#include <utility>

namespace sailfin {
namespace {

// A mark is these digits and a number, so no change of case and no escaping can hide it.
constexpr std::string_view kPrefix = "7305918264";
constexpr std::size_t kDigits = 9;

}  // namespace

MarkedChat::MarkedChat(Chat chat) : chat_(std::move(chat)) {
  const bool marks_names = has_several_speakers(chat_);
  for (std::size_t i = 0; i < chat_.messages.size(); ++i) {
    Message& message = chat_.messages[i];
    mark_message(message, fmt::format("messages[{}]", i), marks_names && message.role == "user");
  }
  mark_tools(chat_.tools, "tools");
  for (std::size_t i = 0; i < chat_.documents.size(); ++i) {
    Json& document = chat_.documents[i];
    const std::string mark = mark_for(fmt::format("documents[{}]", i));
    // Templates differ in which keys they read.
    for (Json& value : document) value = mark;
    if (document.empty()) document["text"] = mark;
  }
}

std::vector<std::string> MarkedChat::missing_from(std::string_view prompt) const {
  std::vector<bool> is_shown(fields_.size());
  for (std::size_t place = 0; (place = prompt.find(kPrefix, place)) != std::string_view::npos;) {
    place += kPrefix.size();
    const std::string_view digits = prompt.substr(place, kDigits);
    std::size_t index = fields_.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), index);
    if (index < fields_.size()) is_shown[index] = true;
  }
  std::vector<std::string> missing;
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (!is_shown[i]) missing.push_back(fields_[i]);
  }
  return missing;
}

std::string MarkedChat::mark_for(std::string field) {
  fields_.push_back(std::move(field));
  return fmt::format("{}{:0{}}", kPrefix, fields_.size() - 1, kDigits);
}

void MarkedChat::mark_message(Message& message, const std::string& path, bool marks_name) {
  if (!is_blank(message.content)) message.content = mark_for(path);
  if (marks_name && !message.name.empty()) message.name = mark_for(path + ".name");
  // Templates drop earlier reasoning on purpose.
  if (message.reasoning && !is_blank(*message.reasoning)) message.reasoning = "Reasoning";
  for (std::size_t i = 0; i < message.calls.size(); ++i) {
    ToolCall& call = message.calls[i];
    const std::string field = fmt::format("{}.tool_calls[{}]", path, i);
    call.name = mark_for(field);
    const Json arguments = parsed_arguments(call);
    if (!arguments.is_object()) {
      // The mark parses as a number, and with a bracket before it as nothing.
      call.arguments = (arguments.is_string() ? "(" : "") + mark_for(field);
    } else if (!arguments.empty()) {
      call.arguments = R"({"key":")" + mark_for(field) + R"("})";
    }
  }
  // A few templates let a message bring tools of its own.
  if (message.other_fields && message.other_fields->contains("tools")) {
    Json fields = *message.other_fields;
    mark_tools(fields["tools"], path + ".tools");
    message.other_fields = std::make_shared<const Json>(std::move(fields));
  }
}

void MarkedChat::mark_tools(Json& tools, const std::string& path) {
  for (std::size_t i = 0; tools.is_array() && i < tools.size(); ++i) {
    Json& function = function_of(tools[i]);
    if (function.contains("name")) function["name"] = mark_for(fmt::format("{}[{}]", path, i));
  }
}

}  // namespace sailfin
