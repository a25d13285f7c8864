#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "ops/device.h"

namespace sailfin {

/// The one thread that uses a rank's device. It runs tasks in order.
class RankThread {
 public:
  /// Unless it `speaks`, it logs only errors: its siblings would all say the same.
  RankThread(Device& device, bool speaks);
  /// Runs the tasks that are left.
  ~RankThread();

  /// What the task throws goes to the future.
  std::future<void> post(std::function<void()> task);

 private:
  void run();

  Device& device_;
  bool speaks_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::packaged_task<void()>> tasks_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace sailfin
