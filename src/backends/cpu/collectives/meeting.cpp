#include "backends/cpu/collectives/meeting.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/patience.h"

namespace sailfin::cpu {

Meeting::Meeting(std::vector<int> ranks, std::chrono::milliseconds patience)
    : ranks_(std::move(ranks)), patience_(patience), shown_(size()), opened_(size()) {}

std::uint64_t Meeting::arrive() {
  if (++arrived_ < size()) return round_;
  arrived_ = 0;
  changed_.notify_all();
  return round_++;
}

void Meeting::open(int member, const Pointers& pointers) {
  std::unique_lock lock(mutex_);
  if (!is_cancelled_) {
    shown_[member] = pointers;
    ++opened_[member];
    const std::uint64_t round = arrive();
    Patience(patience_).wait(changed_, lock, [&] { return round_ != round || is_cancelled_; });
    if (round_ != round) return;
  }
  // The others are woken by the alarm, so that this member's reason is likely to be the first.
  is_cancelled_ = true;
  const auto last = std::ranges::min_element(opened_) - opened_.begin();
  fail("rank {} did not join rank {} in a collective within {:g} s", ranks_[last], ranks_[member],
       std::chrono::duration<double>(patience_).count());
}

void Meeting::sync() {
  std::unique_lock lock(mutex_);
  const std::uint64_t round = arrive();
  changed_.wait(lock, [&] { return round_ != round; });
}

void Meeting::cancel() {
  const std::lock_guard lock(mutex_);
  is_cancelled_ = true;
  changed_.notify_all();
}

}  // namespace sailfin::cpu
