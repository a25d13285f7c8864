#include "engine/worker/rank_thread.h"

#include <utility>

#include "core/log.h"

namespace sailfin {

RankThread::RankThread(Device& device, bool speaks)
    : device_(device), speaks_(speaks), thread_([this] { run(); }) {}

RankThread::~RankThread() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

std::future<void> RankThread::post(std::function<void()> task) {
  std::packaged_task<void()> packaged([this, task = std::move(task)] {
    device_.attach_thread();
    task();
  });
  std::future<void> result = packaged.get_future();
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(packaged));
  }
  has_work_.notify_one();
  return result;
}

void RankThread::run() {
  if (!speaks_) log_only_errors_on_this_thread();
  for (;;) {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [this] { return is_stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::packaged_task<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace sailfin
