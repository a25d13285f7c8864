#include "text/template/messages.h"

#include "core/error.h"
#include "text/template/json_value.h"

namespace sailfin {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Value;
using jinja::Values;

/// A value of the request, with the path by which an error names it.
struct Field {
  Value value;
  std::string path;

  Field operator[](std::string_view key) const {
    return {object().get(key), fmt::format("{}.{}", path, key)};
  }

  const Dict& object() const { return required(Kind::kDict, "an object").as_dict(); }
  const std::string& string() const { return required(Kind::kString, "a string").as_string(); }

  template <typename Visit>
  void for_each(Visit visit) const {
    const Values& items = required(Kind::kSequence, "an array").items();
    for (std::size_t i = 0; i < items.size(); ++i) {
      visit(Field{items[i], fmt::format("{}[{}]", path, i)});
    }
  }

  const Value& required(Kind kind, std::string_view description) const {
    if (!value.is(kind)) reject(path, "{} must be {}", path, description);
    return value;
  }
};

Field parse_field(std::string_view json, const std::string& name) try {
  return {jinja::parse_value(json, name), name};
} catch (const Error& error) {
  throw RequestError(name, error.what());
}

std::string part_text(const Field& part) {
  if (part.value.is(Kind::kString)) return part.string();
  const Field type = part["type"];
  const std::string& name = type.string();
  if (name == "text" || name == "input_text" || name == "output_text") return part["text"].string();
  if (name == "refusal") return part["refusal"].string();
  constexpr int kMaxQuotedCharacters = 40;
  reject(type.path,
         "{} is '{:.{}}', but only text parts are supported: no model is served with images, video "
         "or audio",
         type.path, name, kMaxQuotedCharacters);
}

Value content_text(const Field& content) {
  if (content.value.is_absent_or_none()) return Value("");
  if (content.value.is(Kind::kString)) return content.value;
  content.required(Kind::kSequence, "a string, an array of text parts or null");
  std::string text;
  std::string_view separator;
  content.for_each([&](const Field& part) {
    text.append(std::exchange(separator, "\n")).append(part_text(part));
  });
  return Value(std::move(text));
}

Value parsed_arguments(const Field& arguments) {
  if (arguments.value.is(Kind::kDict)) return arguments.value;
  if (arguments.value.is_absent_or_none() || arguments.string().empty()) return Value(Dict());
  try {
    Value parsed = jinja::parse_value(arguments.string(), arguments.path);
    return parsed.is(Kind::kNone) ? Value(Dict()) : parsed;
  } catch (const Error&) {
    // A model that ran out of tokens leaves such a call in the history, and the chat must go on.
    return arguments.value;
  }
}

Value with_entry(const Dict& original, std::string_view key, Value value) {
  Dict copy;
  copy.update(original);
  copy.set(key, std::move(value));
  return Value(std::move(copy));
}

Value with_arguments(const Dict& call, Value arguments) {
  const Value function = call.get("function");
  return with_entry(call, "function",
                    with_entry(function.as_dict(), "arguments", std::move(arguments)));
}

Value read_tool_calls(const Field& calls) {
  Values result;
  calls.for_each([&](const Field& call) {
    const Field function = call["function"];
    function["name"].string();
    result.push_back(with_arguments(call.object(), parsed_arguments(function["arguments"])));
  });
  return Value(std::move(result));
}

/// Clients and templates each know earlier reasoning by one of two names.
void share_reasoning(const Field& message, Dict& result) {
  for (const char* name : {"reasoning_content", "reasoning"}) {
    const Field reasoning = message[name];
    if (reasoning.value.is_absent_or_none()) continue;
    result.set("reasoning", reasoning.required(Kind::kString, "a string"));
    result.set("reasoning_content", reasoning.value);
  }
}

Value read_message(const Field& message) {
  Dict result;
  result.set("role", message["role"].required(Kind::kString, "a string"));
  result.set("content", content_text(message["content"]));
  for (const auto& [key, value] : message.object()) {
    const std::string& name = key.as_string();
    if (value.is(Kind::kNone) || name == "content") continue;
    if (name == "name" || name == "tool_call_id") message[name].string();
    if (name != "tool_calls") {
      result.set(key, value);
    } else if (const Value calls = read_tool_calls(message[name]); calls.truthy()) {
      result.set(key, calls);
    }
  }
  share_reasoning(message, result);
  return Value(std::move(result));
}

}  // namespace

Values read_messages(std::string_view json) {
  Values messages;
  parse_field(json, "messages").for_each([&](const Field& message) {
    messages.push_back(read_message(message));
  });
  if (messages.empty()) reject("messages", "messages must hold at least one message");
  return messages;
}

bool empty_broken_arguments(Values& messages) {
  bool has_any = false;
  for (Value& message : messages) {
    const Value calls = message.as_dict().get("tool_calls");
    if (!calls.is(Kind::kSequence)) continue;
    Values mended = calls.items();
    for (Value& call : mended) {
      if (call.as_dict().get("function").as_dict().get("arguments").is(Kind::kDict)) continue;
      call = with_arguments(call.as_dict(), Value(Dict()));
      has_any = true;
    }
    message = with_entry(message.as_dict(), "tool_calls", Value(std::move(mended)));
  }
  return has_any;
}

Dict read_variables(std::string_view json) {
  const Field given = parse_field(json.empty() ? "{}" : json, "chat_template_kwargs");
  for (const char* name : {"messages", "add_generation_prompt", "continue_final_message"}) {
    if (const Field own = given[name]; !own.value.is_absent()) {
      reject(own.path, "{} is not allowed: give {} as a field of the request", own.path, name);
    }
  }
  Dict variables;
  variables.update(given.object());
  for (const char* name : {"tools", "documents"}) {
    const Field list{variables.get(name), name};
    if (list.value.is_absent_or_none()) {
      variables.set(name, Value::none());
    } else {
      list.for_each([](const Field& entry) { entry.object(); });
    }
  }
  return variables;
}

}  // namespace sailfin
