#include "text/template/messages.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "core/json_field.h"
#include "text/template/json_value.h"

namespace sailfin {
namespace {

/// Each type of part that is text, and the key of that text.
constexpr auto kTextParts = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"text", "text"},
    {"input_text", "text"},
    {"output_text", "text"},
    {"refusal", "refusal"},
    {"thinking", "thinking"},
    {"tool_reference", "name"},
});

constexpr auto kKnownFields =
    std::to_array<std::string_view>({"role", "content", "refusal", "reasoning", "reasoning_content",
                                     "tool_calls", "function_call", "tool_call_id", "name"});

constexpr std::string_view kTextOnly =
    "video and audio are never taken, and images only from the user or a tool, by a model that is "
    "served with them";

/// Empty for a part that only marks a place, as transformers' templates take it.
std::string url_of_image(const JsonField& part) {
  if (const JsonField file = part["file_id"]; file.is_present()) {
    file.refuse("refers to a stored file, but this server stores none; send a data URL");
  }
  if (part["type"].text() == "image")
    return part.text("url").value_or(part.text("image").value_or(""));
  const JsonField link = part["image_url"];
  return (link.is_object() ? link["url"] : link).text();
}

std::string part_text(const JsonField& part, ImageSources* images) {
  if (part.is_text()) return part.text();
  const JsonField type = part["type"];
  if (images != nullptr &&
      (type.text() == "image_url" || type.text() == "input_image" || type.text() == "image")) {
    images->push_back({.url = url_of_image(part)});
    return {kImageMark};
  }
  for (const auto& [name, key] : kTextParts) {
    if (type.text() == name) return part[key].text();
  }
  type.refuse(fmt::format("is '{:.40}', but only text parts are supported here: {}", type.text(),
                          kTextOnly));
}

/// As in transformers, nothing comes between an image and its neighbours.
bool meet_at_image(std::string_view before, std::string_view after) {
  return before.ends_with(kImageMark) || after.starts_with(kImageMark);
}

template <typename TextOf>
std::string join_parts(const JsonField& content, const TextOf& text_of) {
  if (!content.is_present()) return {};
  if (content.is_text()) return content.text();
  content.require(content.is_array(), "a string, an array of parts or null");
  std::string text;
  std::string_view separator;
  for (const JsonField& part : content.items()) {
    const std::string piece = text_of(part);
    text.append(meet_at_image(text, piece) ? "" : separator).append(piece);
    separator = "\n";
  }
  return text;
}

ToolCall read_call(const JsonField& function, std::string id) {
  return {
      .id = std::move(id), .name = function["name"].text(), .arguments = read_arguments(function)};
}

std::vector<ToolCall> read_calls(const JsonField& message) {
  std::vector<ToolCall> calls;
  if (const JsonField list = message["tool_calls"]; list.is_present()) {
    for (const JsonField& call : list.items()) {
      calls.push_back(read_call(call["function"], call.text("id").value_or("")));
    }
  }
  // Some clients repeat the first call in the older field.
  if (const JsonField older = message["function_call"]; older.is_present()) {
    ToolCall call = read_call(older, "");
    const auto is_same = [&](const ToolCall& other) {
      return other.name == call.name && other.arguments == call.arguments;
    };
    if (std::ranges::none_of(calls, is_same)) calls.push_back(std::move(call));
  }
  return calls;
}

std::shared_ptr<const Json> read_other_fields(const JsonField& message) {
  Json::object_t others;
  for (const auto& [key, value] : message.json().get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::ranges::count(kKnownFields, key) == 0) {
      others.emplace_back(key, value);
    }
  }
  return others.empty() ? nullptr : std::make_shared<const Json>(std::move(others));
}

Message read_message(const JsonField& field, ImageSources* images) {
  const std::string& role = field["role"].text();
  const bool may_show = role == "user" || role == "tool" || role == "function";
  Message message = {.role = role,
                     .content = read_content(field["content"], may_show ? images : nullptr),
                     .calls = read_calls(field),
                     .call_id = field.text("tool_call_id").value_or(""),
                     .name = field.text("name").value_or(""),
                     .other_fields = read_other_fields(field)};
  if (message.role == "function") message.role = "tool";
  if (const JsonField audio = field["audio"]; audio.is_present()) {
    audio.refuse(fmt::format("is not supported: {}", kTextOnly));
  }
  const std::string refusal = field.text("refusal").value_or("");
  if (!refusal.empty() && refusal != message.content) {
    message.content += (message.content.empty() ? "" : "\n") + refusal;
  }
  // Clients and templates each know earlier reasoning by one of two names.
  for (const char* name : {"reasoning_content", "reasoning"}) {
    const JsonField reasoning = field[name];
    if (reasoning.is_present() && !(message.reasoning && reasoning.text().empty())) {
      message.reasoning = reasoning.text();
    }
  }
  return message;
}

}  // namespace

std::string read_content(const JsonField& content, ImageSources* images) {
  return join_parts(content, [&](const JsonField& part) { return part_text(part, images); });
}

std::string note_in_place_of(std::string_view medium) {
  return fmt::format("[The {} is left out: you can only read text.]", medium);
}

std::string read_result_content(const JsonField& content, ImageSources* images) {
  return join_parts(content, [&](const JsonField& part) {
    const std::string type = part.is_text() ? "" : part["type"].text();
    if (type == "input_image" && images == nullptr) return note_in_place_of("image");
    return type == "input_file" ? note_in_place_of("file") : part_text(part, images);
  });
}

void add_line(std::string& content, std::string_view line) {
  if (!content.empty() && !line.empty() && !meet_at_image(content, line)) content += '\n';
  content += line;
}

std::string with_images_as(std::string_view content, std::string_view text) {
  std::string result;
  for (std::size_t mark = 0; (mark = content.find(kImageMark)) != std::string_view::npos;) {
    result.append(content.substr(0, mark)).append(text);
    content.remove_prefix(mark + 1);
  }
  return result.append(content);
}

std::string read_arguments(const JsonField& call) {
  const JsonField arguments = call["arguments"];
  return arguments.is_object() ? jinja::spaced_json(arguments.json())
                               : call.text("arguments").value_or("");
}

std::vector<Message> read_messages(const Json& messages, ImageSources* images) {
  const std::vector<JsonField> items = JsonField(messages, "messages").items();
  std::vector<Message> read;
  read.reserve(items.size());
  for (const JsonField& message : items) read.push_back(read_message(message, images));
  if (read.empty()) reject("messages", "messages must hold at least one message");
  return read;
}

Json parsed_arguments(const ToolCall& call) try {
  Json parsed = call.arguments.empty() ? Json() : parse_json(call.arguments, "arguments");
  return parsed.is_null() ? Json::object() : std::move(parsed);
} catch (const Error&) {
  // A model that ran out of tokens leaves such a call in the history, and the chat must go on.
  return call.arguments;
}

Json parse_variables(std::string_view json) {
  return parse_field(json.empty() ? "{}" : json, "chat_template_kwargs");
}

Json read_variables(Json variables) {
  const JsonField given(variables, "chat_template_kwargs");
  for (const char* name : {"messages", "add_generation_prompt", "continue_final_message"}) {
    if (const JsonField own = given[name]; variables.contains(name)) {
      own.refuse(fmt::format("is not allowed: give {} as a field of the request", name));
    }
  }
  for (const char* name : {"tools", "documents"}) {
    const JsonField list(variables[name], name);
    if (!list.is_present()) continue;
    for (const JsonField& entry : list.items()) entry.require(entry.is_object(), "an object");
  }
  return variables;
}

Json parse_field(std::string_view json, const std::string& field) try {
  return parse_json(json, field);
} catch (const Error& error) {
  throw RequestError(field, error.what());
}

}  // namespace sailfin
