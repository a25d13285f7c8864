#pragma once

#include <string_view>

namespace sailfin::terminal {

/// Where a chat is shown. Only answers go to the standard output, so that a pipe gets nothing else.
class Screen {
 public:
  Screen();

  // Each takes a piece of a reply.
  void answer(std::string_view text);
  void reasoning(std::string_view text);
  void end_reply();

  /// A line from the program itself.
  void note(std::string_view text);

 private:
  enum class Section { kNone, kReasoning, kAnswer };

  void write_aside(std::string_view text) const;

  bool dims_;
  Section section_ = Section::kNone;
};

}  // namespace sailfin::terminal
