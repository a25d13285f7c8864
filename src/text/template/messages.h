#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "sailfin/request.h"

namespace sailfin {

class JsonField;

struct ToolCall {
  /// Empty if the client gave none.
  std::string id;
  std::string name;
  /// A JSON text, unless the model failed to write one.
  std::string arguments;
};

/// Where an image stands in a message's content. No text has this byte, since it is not UTF-8.
inline constexpr char kImageMark = '\xFF';

/// A reader adds a conversation's images to this, in the order of their marks. It gets null where
/// none may come.
using ImageSources = std::vector<ImageSource>;

/// One turn of a conversation. An empty string is one that the client did not give.
struct Message {
  std::string role;
  std::string content;
  std::optional<std::string> reasoning;
  std::vector<ToolCall> calls;
  /// In a tool's result: the call that it answers.
  std::string call_id;
  std::string name;
  /// An object of the fields that only some template may know, or null.
  std::shared_ptr<const Json> other_fields;
};

inline bool has_images(const Message& message) {
  return message.content.find(kImageMark) != std::string::npos;
}

/// Where templates disagree on the shape of a message.
struct MessageShape {
  /// A list of one text part, in place of a string.
  bool content_as_parts = false;
  /// As in OpenAI's API, in place of what the text parses to.
  bool arguments_as_text = false;
  /// In place of an empty string.
  bool null_content_beside_calls = false;
  // Whether the template shows the parts for images that come from these two.
  bool takes_user_images = false;
  bool takes_tool_images = false;
  /// What stands for an image in the text of a message if it does not.
  std::string_view image_placeholder;
  /// See typescript_tools.h.
  bool takes_typescript = false;
};

// These two throw RequestError, and give an empty text for what is absent.
/// From a string, or from parts.
std::string read_content(const JsonField& content, ImageSources* images);
/// The JSON text of a call's `arguments`, which may be that text or an object.
std::string read_arguments(const JsonField& call);

/// What stands for an image or a file in a tool's result. The model asked for it, and it stays in
/// the history, so an error would end an agent's whole session.
std::string note_in_place_of(std::string_view medium);
/// As read_content, but with that note for each `input_file`, and `input_image` that may not come.
std::string read_result_content(const JsonField& content, ImageSources* images);

/// Appends a piece of content on a line of its own. An image needs none.
void add_line(std::string& content, std::string_view line);
/// With `text` in place of each image.
std::string with_images_as(std::string_view content, std::string_view text);

/// At least one message, from any of the shapes of OpenAI's API. Throws RequestError, naming the
/// field.
std::vector<Message> read_messages(const Json& messages, ImageSources* images = nullptr);

/// An empty object for no arguments, and the text itself if it is no JSON.
Json parsed_arguments(const ToolCall& call);

/// A template's further variables. `tools` and `documents` are always among them, as arrays of
/// objects or as null. Throws RequestError, naming the field.
Json read_variables(Json variables);
/// From a JSON text, which may be empty. Throws RequestError.
Json parse_variables(std::string_view json);

/// As parse_json, but throws RequestError for `field`.
Json parse_field(std::string_view json, const std::string& field);

}  // namespace sailfin
