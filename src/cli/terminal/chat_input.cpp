#include "cli/terminal/chat_input.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "cli/terminal/interruption.h"

namespace sailfin::terminal {
namespace {

constexpr std::string_view kQuotes = R"(""")";
/// Linux drops the rest of a line without a word.
constexpr std::size_t kLongestTypedLine = 4095;

/// False for Ctrl-C.
bool wait_for_line(const char* prompt) {
  take_interruption();
  std::fputs(prompt, stderr);
  pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  while (take_interruption() == 0) {
    if (poll(&input, 1, kInterruptionPeriod.count()) > 0) return true;
  }
  return false;
}

}  // namespace

ChatInput::ChatInput() : is_interactive_(isatty(STDIN_FILENO) != 0) {}

std::optional<std::string> ChatInput::read_message() {
  std::string message;
  bool is_quoted = false;
  while (true) {
    if (is_interactive_ && !wait_for_line(is_quoted ? ". " : "> ")) {
      std::fputs("\n[Ctrl-D or /exit leaves]\n", stderr);
      message.clear();
      is_quoted = false;
      continue;
    }
    const std::optional<std::string> line = lines_.read_line();
    if (is_interactive_ && !line) {
      std::fputs("\n", stderr);
      return std::nullopt;
    }
    if (is_interactive_ && line->size() >= kLongestTypedLine) {
      std::fputs(
          "[The terminal cut that line, so it is left out. Use shorter ones, or --quick -]\n",
          stderr);
      continue;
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
