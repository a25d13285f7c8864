#include "cli/terminal/screen.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "cli/terminal/printable.h"
#include "core/environment.h"
#include "core/error.h"

namespace sailfin::terminal {
namespace {

void write_answer(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    fail("cannot write the answer: {}", std::generic_category().message(errno));
  }
}

}  // namespace

Screen::Screen()
    : dims_(isatty(STDERR_FILENO) != 0 && !environment_variable("NO_COLOR") &&
            environment_variable("TERM") != "dumb") {}

void Screen::answer(std::string_view text) {
  if (text.empty()) return;
  if (section_ == Section::kReasoning) write_aside("\n[Answer]\n");
  section_ = Section::kAnswer;
  write_answer(printable(text));
}

void Screen::reasoning(std::string_view text) {
  if (text.empty()) return;
  if (section_ != Section::kReasoning) note("Reasoning");
  section_ = Section::kReasoning;
  write_aside(text);
}

void Screen::end_reply() {
  if (section_ == Section::kAnswer) write_answer("\n");
  if (section_ == Section::kReasoning) write_aside("\n");
  section_ = Section::kNone;
}

void Screen::note(std::string_view text) {
  end_reply();
  write_aside(fmt::format("[{}]\n", text));
}

void Screen::write_aside(std::string_view text) const {
  // Each piece resets the style, so that no way of ending leaves the terminal dim.
  const std::string shown = printable(text);
  std::fputs((dims_ ? fmt::format("\x1b[2m{}\x1b[0m", shown) : shown).c_str(), stderr);
}

}  // namespace sailfin::terminal
