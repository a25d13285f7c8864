#pragma once

#include <chrono>
#include <cstddef>
#include <future>
#include <list>
#include <utility>

namespace sailfin {

/// Tasks that each have a thread. Destroying it waits for them.
class TaskSet {
 public:
  /// What the task throws is dropped. Throws if there is no thread for it.
  template <typename Task>
  void start(Task task) {
    running();
    tasks_.push_back(std::async(std::launch::async, std::move(task)));
  }

  std::size_t running() {
    tasks_.remove_if([](const std::future<void>& task) {
      return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    return tasks_.size();
  }

 private:
  std::list<std::future<void>> tasks_;
};

}  // namespace sailfin
