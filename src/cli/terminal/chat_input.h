#pragma once

#include <optional>
#include <string>

#include "cli/terminal/line_editor.h"
#include "core/text_file.h"

namespace sailfin::terminal {

/// The messages on the standard input. Each is a line, or the lines between two of `"""`.
class ChatInput {
 public:
  ChatInput();

  bool is_interactive() const { return editor_.has_value(); }

  /// Never blank. Nothing at the end of the input. On a terminal, Ctrl-C starts it afresh.
  std::optional<std::string> read_message();

 private:
  std::optional<LineEditor> editor_;
  TextFile lines_ = TextFile::standard_input();
};

}  // namespace sailfin::terminal
