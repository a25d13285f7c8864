#include "cli/terminal/line_editor.h"

#include <histedit.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <cwchar>

#include "cli/terminal/interruption.h"
#include "core/error.h"

namespace sailfin::terminal {
namespace {

constexpr int kHistoryLines = 1000;
/// Unless libedit reads key by key, Linux drops the rest of a line without a word.
constexpr std::size_t kLongestUneditedLine = 4095;

/// libedit drops what the locale cannot spell, and a container often has none set.
class Utf8Scope {
 public:
  Utf8Scope() = default;
  Utf8Scope(const Utf8Scope&) = delete;
  Utf8Scope& operator=(const Utf8Scope&) = delete;
  ~Utf8Scope() { uselocale(before_); }

 private:
  static locale_t utf8() {
    static locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return locale;
  }

  locale_t before_ = uselocale(utf8());
};

}  // namespace

struct LineEditor::State {
  static State& of(EditLine* editor) {
    void* state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  /// False for Ctrl-C, which may reach any thread, and so cannot be relied on to end a read.
  bool wait_for_key() {
    termios wanted{};
    tcgetattr(STDIN_FILENO, &wanted);
    pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (take_interruption() == 0) {
      if (poll(&input, 1, kInterruptionPeriod.count()) > 0) return true;
      // After Ctrl-Z and `fg`, the terminal is as the shell left it.
      if (termios now{}; tcgetattr(STDIN_FILENO, &now) == 0 && now.c_lflag != wanted.c_lflag) {
        tcsetattr(STDIN_FILENO, TCSADRAIN, &wanted);
        el_set(editor, EL_REFRESH);
      }
    }
    was_interrupted = true;
    return false;
  }

  /// Gives 1 for a letter, 0 at the end of the input and -1 for an interruption.
  static int read_letter(EditLine* editor, wchar_t* letter) {
    constexpr auto kInvalid = static_cast<std::size_t>(-1);
    std::mbstate_t partial{};
    while (of(editor).wait_for_key()) {
      char byte = 0;
      if (read(STDIN_FILENO, &byte, 1) != 1) return 0;
      const std::size_t taken = std::mbrtowc(letter, &byte, 1, &partial);
      if (taken <= 1) return 1;
      if (taken == kInvalid) partial = {};
    }
    return -1;
  }

  EditLine* editor = nullptr;
  History* lines = nullptr;
  std::string prompt;
  bool was_interrupted = false;
};

LineEditor::LineEditor() : state_(std::make_unique<State>()) {
  const Utf8Scope utf8;
  EditLine* editor = state_->editor = el_init("sailfin", stdin, stderr, stderr);
  state_->lines = history_init();
  if (editor == nullptr || state_->lines == nullptr) fail("cannot start the line editor");
  HistEvent event;
  history(state_->lines, &event, H_SETSIZE, kHistoryLines);
  history(state_->lines, &event, H_SETUNIQUE, 1);
  el_set(editor, EL_CLIENTDATA, state_.get());
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_HIST, history, state_->lines);
  el_set(editor, EL_PROMPT, +[](EditLine* own) { return State::of(own).prompt.data(); });
  el_wset(editor, EL_GETCFN, &State::read_letter);
  // Pasted code keeps its tabs, and the others are as in a shell.
  el_set(editor, EL_BIND, "^I", "ed-insert", nullptr);
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_source(editor, nullptr);
}

LineEditor::~LineEditor() {
  el_end(state_->editor);
  history_end(state_->lines);
}

std::optional<std::string> LineEditor::read_line(const std::string& prompt) {
  const Utf8Scope utf8;
  take_interruption();
  state_->was_interrupted = false;
  state_->prompt = prompt;
  el_resize(state_->editor);
  // Before the prompt shows, or keys that follow it at once would miss the editor.
  el_set(state_->editor, EL_PREP_TERM, 1);
  int count = 0;
  const char* typed = el_gets(state_->editor, &count);
  if (typed == nullptr || count <= 0 || state_->was_interrupted) return std::nullopt;
  std::string line = typed;
  if (line.ends_with('\n')) line.pop_back();
  if (isatty(STDERR_FILENO) == 0 && line.size() >= kLongestUneditedLine) {
    std::fputs("[The terminal cut that line, so it is left out. Use shorter ones, or --quick -]\n",
               stderr);
    return "";
  }
  HistEvent event;
  if (!line.empty()) history(state_->lines, &event, H_ENTER, line.c_str());
  return line;
}

bool LineEditor::was_interrupted() const { return state_->was_interrupted; }

}  // namespace sailfin::terminal
