#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>

namespace sailfin {

bool is_stderr_a_terminal();

/// Shows progress on standard error: as a bar, or else as a line of the log now and then.
class ProgressBar {
 public:
  /// Says how far the work is after so many seconds.
  using Figures = std::function<std::string(double seconds)>;

  /// A line of the log starts with `verb`.
  explicit ProgressBar(std::string verb = "Finished", bool draws_bar = is_stderr_a_terminal());
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Both are cheap enough to call after every event.
  void show(double share, const Figures& figures);
  void show_requests(std::size_t done, std::size_t total);

 private:
  using Clock = std::chrono::steady_clock;

  const std::string verb_;
  const bool draws_bar_;
  const Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace sailfin
