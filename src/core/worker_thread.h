#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace sailfin {

/// A thread that runs tasks in the order in which they come. Any thread may post them.
///
/// Destroying it runs the tasks that are left, so declare it after the members that they use.
class WorkerThread {
 public:
  WorkerThread();
  ~WorkerThread();

  /// What the task throws goes to the future.
  std::future<void> post(std::function<void()> task);

 private:
  /// A packaged_task would keep what the task has captured for as long as its future lives.
  struct Task {
    std::function<void()> run;
    std::promise<void> end;
  };

  void serve();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<Task> tasks_;
  bool is_stopping_ = false;
  std::thread thread_;
};

/// Wakes early, and returns false, if a stop is requested.
bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::duration<double> time);

}  // namespace sailfin
