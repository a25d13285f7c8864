#include "core/worker_thread.h"

#include <exception>
#include <utility>

namespace sailfin {

WorkerThread::WorkerThread() : thread_([this] { serve(); }) {}

WorkerThread::~WorkerThread() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

std::future<void> WorkerThread::post(std::function<void()> task) {
  std::promise<void> end;
  std::future<void> future = end.get_future();
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back({std::move(task), std::move(end)});
  }
  has_work_.notify_one();
  return future;
}

void WorkerThread::serve() {
  for (std::vector<Task> taken;; taken.clear()) {
    {
      std::unique_lock lock(mutex_);
      has_work_.wait(lock, [this] { return is_stopping_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      taken.swap(tasks_);
    }
    for (Task& task : taken) {
      try {
        std::exchange(task.run, nullptr)();
        task.end.set_value();
      } catch (...) {
        task.end.set_exception(std::current_exception());
      }
    }
  }
}

bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::duration<double> time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace sailfin
