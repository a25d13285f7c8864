#pragma once

#include <algorithm>
#include <chrono>

namespace sailfin {

/// A timeout that leaves out the time for which the process was stopped, as by SIGSTOP, Ctrl-Z or a
/// paused container: whatever it waits for could not run either. No clock shows that time, so it
/// must be asked at least once in each nap(), and takes a longer gap for a stop.
class Patience {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Patience(Clock::duration time)
      : left_(time), longest_gap_(std::clamp<Clock::duration>(time / kGaps, kLeastGap, kMostGap)) {}

  Clock::duration nap() const { return std::min(left_, longest_gap_ / 2); }

  bool is_spent() {
    const Clock::time_point now = Clock::now();
    left_ -= std::min(now - asked_, longest_gap_);
    asked_ = now;
    return left_ <= Clock::duration::zero();
  }

  /// As a condition variable's wait_for.
  template <typename Condition, typename Lock, typename Predicate>
  bool wait(Condition& changed, Lock& lock, const Predicate& is_done) {
    while (!changed.wait_for(lock, nap(), is_done)) {
      if (is_spent()) return false;
    }
    return true;
  }

 private:
  static constexpr int kGaps = 10;
  static constexpr std::chrono::milliseconds kLeastGap{20};
  static constexpr std::chrono::milliseconds kMostGap{500};

  Clock::duration left_;
  Clock::duration longest_gap_;
  Clock::time_point asked_ = Clock::now();
};

}  // namespace sailfin
