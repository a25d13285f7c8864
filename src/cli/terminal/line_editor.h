#pragma once

#include <memory>
#include <optional>
#include <string>

namespace sailfin::terminal {

/// Reads lines of UTF-8 from the terminal on the standard input, with libedit's editing, and draws
/// them on the standard error. The history is users' text, so it stays in memory.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  /// Without its end. Nothing after Ctrl-D or an interruption.
  std::optional<std::string> read_line(const std::string& prompt);
  /// Whether one ended the last call.
  bool was_interrupted() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sailfin::terminal
