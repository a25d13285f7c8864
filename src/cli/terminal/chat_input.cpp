#include "cli/terminal/chat_input.h"

#include <unistd.h>

#include <cstdio>
#include <string_view>

namespace sailfin::terminal {
namespace {

constexpr std::string_view kQuotes = R"(""")";

}  // namespace

ChatInput::ChatInput() {
  if (isatty(STDIN_FILENO) != 0) editor_.emplace();
}

std::optional<std::string> ChatInput::read_message() {
  std::string message;
  bool is_quoted = false;
  while (true) {
    const std::optional<std::string> line =
        editor_ ? editor_->read_line(is_quoted ? ". " : "> ") : lines_.read_line();
    if (editor_ && editor_->was_interrupted()) {
      std::fputs("\n[Ctrl-D or /exit leaves]\n", stderr);
      message.clear();
      is_quoted = false;
      continue;
    }
    if (editor_ && !line) {
      std::fputs("\n", stderr);
      return std::nullopt;
    }
    if (line == kQuotes) {
      is_quoted = !is_quoted;
    } else if (line) {
      message += message.empty() ? *line : "\n" + *line;
    }
    if (is_quoted && line) continue;
    if (message.find_first_not_of(" \t\n") != std::string::npos) return message;
    if (!line) return std::nullopt;
    message.clear();
  }
}

}  // namespace sailfin::terminal
