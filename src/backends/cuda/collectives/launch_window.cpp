#include "backends/cuda/collectives/launch_window.h"

#include <thread>

#include "backends/cuda/load_gate.h"
#include "core/patience.h"

namespace sailfin::cuda {
namespace {

using Clock = std::chrono::steady_clock;

/// Ranks in step are closer than this, and waking one takes about as long.
constexpr std::chrono::microseconds kSpin{100};
/// A kernel that raises the alarm wakes nobody.
constexpr std::chrono::milliseconds kNap{5};

}  // namespace

void LaunchWindow::run(const std::function<void()>& launch) {
  alarm_->check();
  meet(true);
  try {
    launch();
  } catch (const std::exception& error) {
    alarm_->raise(error.what());
    finish_launch();
    throw;
  }
  finish_launch();
  meet(false);
}

void LaunchWindow::meet(bool opens) {
  std::unique_lock lock(mutex_);
  const std::uint64_t meeting = meetings_;
  if (++waiting_ == parties_) {
    if (opens) announce_launches(parties_);
    waiting_ = 0;
    ++meetings_;
    has_met_.notify_all();
    return;
  }
  lock.unlock();
  const Clock::time_point start = Clock::now();
  while (Clock::now() - start < kSpin) {
    if (meetings_ != meeting) return;
    std::this_thread::yield();
  }
  lock.lock();
  for (Patience patience(alarm_->patience); meetings_ == meeting;) {
    if (patience.is_spent()) alarm_->raise_for_timeout();
    if (alarm_->is_raised()) {
      // Or the last to come would announce a launch for this party too.
      --waiting_;
      alarm_->check();
    }
    has_met_.wait_for(lock, kNap);
  }
}

}  // namespace sailfin::cuda
