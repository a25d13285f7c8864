#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "backends/cuda/collectives/alarm.h"

namespace sailfin::cuda {

/// Has some of a node's ranks launch work that waits for each other, with nothing in between.
///
///   all meet -> each launches -> all meet
///
/// So whatever else a thread waits for in the driver, the work before it on the GPU can end.
class LaunchWindow {
 public:
  LaunchWindow(std::shared_ptr<Alarm> alarm, int parties)
      : alarm_(std::move(alarm)), parties_(parties) {}

  /// `launch` must need no LoadPermit. Throws Error if the alarm is raised, and raises it if
  /// `launch` throws or a party does not come.
  void run(const std::function<void()>& launch);

 private:
  void meet(bool opens);

  std::shared_ptr<Alarm> alarm_;
  int parties_;
  std::mutex mutex_;
  std::condition_variable has_met_;
  int waiting_ = 0;
  std::atomic<std::uint64_t> meetings_ = 0;
};

}  // namespace sailfin::cuda
