#include "checkpoint/hub/progress.h"

#include <fmt/core.h>

#include <algorithm>

namespace sailfin::hub {

Progress::Progress(std::int64_t total_bytes, bool draws_bar)
    : total_(std::max<std::int64_t>(total_bytes, 1)), bar_("Downloaded", draws_bar) {}

void Progress::receive(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  done_ += bytes;
  received_ += bytes;
  const double share = std::clamp(static_cast<double>(done_) / total_, 0.0, 1.0);
  bar_.show(share, [&](double seconds) {
    return fmt::format("{:.0f}% of {} at {}/s", 100 * share, format_bytes(total_),
                       format_bytes(received_ / seconds));
  });
}

void Progress::adjust(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  done_ += bytes;
}

std::string format_bytes(double bytes) {
  constexpr double kStep = 1000;
  for (const char* unit : {"kB", "MB", "GB"}) {
    bytes /= kStep;
    if (bytes < kStep) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} TB", bytes / kStep);
}

}  // namespace sailfin::hub
