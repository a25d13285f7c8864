#pragma once

#include <chrono>
#include <span>

#include "engine/request/inbox.h"
#include "engine/request/mask_pool.h"
#include "engine/step_order.h"
#include "scheduler/scheduler.h"

namespace sailfin {

/// Gathers the masks of a step while the devices run its forward pass. A choice whose mask is late
/// sits the step out, and comes back through the inbox once the mask is there.
class MaskGatherer {
 public:
  /// Both must outlive it.
  MaskGatherer(MaskPool& pool, Inbox& inbox, int replica, int vocab_size)
      : pool_(pool), inbox_(inbox), replica_(replica), vocab_size_(vocab_size) {}

  /// For each DP rank's chunks, once all earlier steps have been retired. A DP rank's are empty if
  /// none of its chunks needs a mask. A choice that `is_alone` is waited for until there is mail:
  /// sitting out would drop its drafts, which must not follow a clock.
  std::vector<StepMasks> gather(std::span<std::vector<Chunk>> step, bool is_alone);
  /// Its time is how long a mask may be waited for without holding anyone up.
  void note_step_end();
  std::int64_t late_count() const { return late_count_; }

 private:
  MaskPool& pool_;
  Inbox& inbox_;
  int replica_;
  int vocab_size_;
  std::int64_t late_count_ = 0;
  MaskPool::Clock::time_point last_step_end_;
  std::chrono::nanoseconds step_time_ = std::chrono::nanoseconds::max();
};

}  // namespace sailfin
