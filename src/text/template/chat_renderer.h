#pragma once

#include <string>
#include <string_view>

#include "text/template/repairs.h"
#include "text/template/syntax.h"

namespace sailfin {

/// Runs one template on chats, which it first repairs if the template would refuse or drop any part
/// of them, and no more than is needed. Thread-safe.
class ChatRenderer {
 public:
  /// Tries the template with `defaults`, to learn which shape of message it reads. Throws Error
  /// for one that does not parse.
  ChatRenderer(std::string_view source, const jinja::Dict& defaults);

  /// If it `continues`, the prompt ends within the final message. Throws RequestError.
  std::string render(Chat chat, const jinja::Dict& variables, bool continues) const;

 private:
  class Attempt;

  void learn_shape(const jinja::Dict& defaults);
  /// With what it takes to show images, if the chat has any.
  MessageShape shape_for(const Chat& chat, const jinja::Dict& variables) const;

  jinja::Block program_;
  bool knows_developer_;
  bool tags_calls_;
  MessageShape shape_;
};

}  // namespace sailfin
