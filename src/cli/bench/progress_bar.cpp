#include "cli/bench/progress_bar.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "core/log.h"

namespace sailfin::bench {
namespace {

constexpr std::chrono::milliseconds kBarInterval(100);
constexpr std::chrono::milliseconds kLineInterval(5000);
constexpr std::size_t kBarWidth = 30;
constexpr const char* kEraseLine = "\x1b[K";

}  // namespace

ProgressBar::ProgressBar(std::size_t total)
    : total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (is_terminal_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::show(std::size_t done) {
  const Clock::time_point now = Clock::now();
  if (now - shown_ < (is_terminal_ ? kBarInterval : kLineInterval)) return;
  shown_ = now;
  const std::string figures =
      fmt::format("{} of {} requests in {:.0f} s", done, total_, seconds(now - started_));
  if (!is_terminal_) return log_info("Finished {}", figures);
  const std::string bar(done * kBarWidth / total_, '#');
  // The cursor goes back to the margin, so that a log line replaces the bar.
  std::fputs(fmt::format("[{:<{}}] {}{}\r", bar, kBarWidth, figures, kEraseLine).c_str(), stderr);
}

}  // namespace sailfin::bench
