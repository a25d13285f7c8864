#pragma once

#include <optional>
#include <string>

#include "core/text_file.h"

namespace sailfin::terminal {

/// The messages on the standard input. Each is a line, or the lines between two of `"""`.
class ChatInput {
 public:
  ChatInput();

  bool is_interactive() const { return is_interactive_; }

  /// Never blank. Nothing at the end of the input. On a terminal, Ctrl-C starts it afresh.
  std::optional<std::string> read_message();

 private:
  bool is_interactive_;
  TextFile lines_ = TextFile::standard_input();
};

}  // namespace sailfin::terminal
