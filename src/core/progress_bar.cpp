#include "core/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "core/log.h"

namespace sailfin {
namespace {

constexpr std::chrono::milliseconds kBarInterval(100);
constexpr std::chrono::milliseconds kLineInterval(5000);
constexpr int kBarWidth = 30;
constexpr const char* kEraseLine = "\x1b[K";

}  // namespace

bool is_stderr_a_terminal() { return isatty(STDERR_FILENO) != 0; }

ProgressBar::ProgressBar(std::string verb, bool draws_bar)
    : verb_(std::move(verb)), draws_bar_(draws_bar) {}

ProgressBar::~ProgressBar() {
  if (draws_bar_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::show(double share, const Figures& figures) {
  const Clock::time_point now = Clock::now();
  if (now - shown_ < (draws_bar_ ? kBarInterval : kLineInterval)) return;
  shown_ = now;
  const std::string text = figures(std::chrono::duration<double>(now - started_).count());
  if (!draws_bar_) return log_info("{} {}", verb_, text);
  const std::string bar(static_cast<std::size_t>(std::clamp(share, 0.0, 1.0) * kBarWidth), '#');
  // The cursor goes back to the margin, so that a log line replaces the bar.
  std::fputs(fmt::format("[{:<{}}] {}{}\r", bar, kBarWidth, text, kEraseLine).c_str(), stderr);
}

void ProgressBar::show_requests(std::size_t done, std::size_t total) {
  show(static_cast<double>(done) / std::max<std::size_t>(total, 1), [&](double seconds) {
    return fmt::format("{} of {} requests in {:.0f} s", done, total, seconds);
  });
}

}  // namespace sailfin
