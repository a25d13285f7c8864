#include "text/template/message_values.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "text/template/json_value.h"

namespace sailfin {
namespace {

using jinja::Dict;
using jinja::Value;
using jinja::Values;

struct Keys {
  Value arguments{"arguments"};
  Value content{"content"};
  Value function{"function"};
  Value id{"id"};
  Value image{"image"};
  Value name{"name"};
  Value reasoning{"reasoning"};
  Value reasoning_content{"reasoning_content"};
  Value role{"role"};
  Value text{"text"};
  Value tool_call_id{"tool_call_id"};
  Value tool_calls{"tool_calls"};
  Value type{"type"};
};

/// Made outside of any sandbox, as messages are.
const Keys& keys() {
  static const Keys kKeys;
  return kKeys;
}

Value write_call(const ToolCall& call, const MessageShape& shape) {
  Dict function;
  function.set(keys().name.unowned(), Value(call.name));
  const Value arguments = !shape.arguments_as_text ? jinja::to_value(parsed_arguments(call))
                          : call.arguments.empty() ? Value("{}")
                                                   : Value(call.arguments);
  function.set(keys().arguments.unowned(), arguments);
  Dict dict;
  if (!call.id.empty()) dict.set(keys().id.unowned(), Value(call.id));
  dict.set(keys().type.unowned(), keys().function.unowned());
  dict.set(keys().function.unowned(), Value(std::move(function)));
  return Value(std::move(dict));
}

Value text_part(std::string_view text) {
  Dict part;
  part.set(keys().type.unowned(), keys().text.unowned());
  part.set(keys().text.unowned(), Value(std::string(text)));
  return Value(std::move(part));
}

Value write_parts(std::string_view content) {
  Values parts;
  while (!content.empty()) {
    const std::string_view text = content.substr(0, content.find(kImageMark));
    content.remove_prefix(text.empty() ? 1 : text.size());
    Dict image;
    image.set(keys().type.unowned(), keys().image.unowned());
    parts.push_back(text.empty() ? Value(std::move(image)) : text_part(text));
  }
  return Value(std::move(parts));
}

Value write_content(const Message& message, const MessageShape& shape) {
  if (shape.null_content_beside_calls && message.content.empty() && !message.calls.empty()) {
    return Value::none();
  }
  if ((message.role == "tool" ? shape.takes_tool_images : shape.takes_user_images) &&
      has_images(message)) {
    return write_parts(message.content);
  }
  std::string text = with_images_as(message.content, shape.image_placeholder);
  return shape.content_as_parts ? Value(Values{text_part(text)}) : Value(std::move(text));
}

Value write_message(const Message& message, const MessageShape& shape) {
  Dict dict;
  dict.set(keys().role.unowned(), Value(message.role));
  dict.set(keys().content.unowned(), write_content(message, shape));
  if (message.reasoning) {
    const Value reasoning(*message.reasoning);
    dict.set(keys().reasoning.unowned(), reasoning);
    dict.set(keys().reasoning_content.unowned(), reasoning);
  }
  if (!message.calls.empty()) {
    Values calls;
    for (const ToolCall& call : message.calls) calls.push_back(write_call(call, shape));
    dict.set(keys().tool_calls.unowned(), Value(std::move(calls)));
  }
  if (!message.call_id.empty()) dict.set(keys().tool_call_id.unowned(), Value(message.call_id));
  if (!message.name.empty()) dict.set(keys().name.unowned(), Value(message.name));
  if (message.other_fields) dict.update(jinja::to_value(*message.other_fields).as_dict());
  return Value(std::move(dict));
}

}  // namespace

Value write_messages(const std::vector<Message>& messages, const MessageShape& shape) {
  Values values;
  values.reserve(messages.size());
  for (const Message& message : messages) values.push_back(write_message(message, shape));
  return Value(std::move(values));
}

}  // namespace sailfin
