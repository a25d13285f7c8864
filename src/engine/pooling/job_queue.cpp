#include "engine/pooling/job_queue.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace sailfin {
namespace {

/// One step in so many ignores priorities, so that no job starves.
constexpr std::int64_t kFairPeriod = 8;

}  // namespace

class JobQueue::Handle final : public Submission {
 public:
  Handle(std::shared_ptr<JobQueue> queue, const std::shared_ptr<QueuedJob>& job)
      : queue_(std::move(queue)), job_(job) {}
  ~Handle() override {
    if (const auto job = job_.lock()) queue_->cancel(*job);
  }

 private:
  std::shared_ptr<JobQueue> queue_;
  std::weak_ptr<QueuedJob> job_;
};

std::unique_ptr<Submission> JobQueue::add(PoolingJob job,
                                          std::function<void(PoolingResult)> on_result) {
  const auto queued = std::make_shared<QueuedJob>(QueuedJob{std::move(job), std::move(on_result)});
  const std::lock_guard lock(mutex_);
  if (closing_reason_) throw Error(*closing_reason_);
  queued->last_turn = steps_ - 1;
  jobs_.push_back(queued);
  stats_.waiting += static_cast<int>(queued->job.texts.size());
  has_work_.notify_all();
  return std::make_unique<Handle>(shared_from_this(), queued);
}

std::vector<JobPart> JobQueue::take(const StepLimits& limits, bool waits) {
  std::unique_lock lock(mutex_);
  if (waits) has_work_.wait(lock, [this] { return stats_.waiting > 0 || closing_reason_; });
  if (stats_.waiting == 0) return {};
  const bool is_fair = ++steps_ % kFairPeriod == 0;
  std::ranges::stable_sort(jobs_, {}, [&](const std::shared_ptr<QueuedJob>& queued) {
    return std::pair(is_fair ? 0 : queued->job.priority, queued->last_turn);
  });
  std::vector<JobPart> parts;
  std::int64_t rows = 0;
  int count = 0;
  for (const std::shared_ptr<QueuedJob>& queued : jobs_) {
    const std::size_t first = queued->started;
    for (const PoolingText& text : std::span(queued->job.texts).subspan(first)) {
      if (count > 0 && (count == limits.sequences || rows + std::ssize(text.tokens) > limits.rows))
        break;
      rows += std::ssize(text.tokens);
      ++count;
      ++queued->started;
    }
    if (queued->started == first) continue;
    if (first == 0) queued->scheduled_at = std::chrono::steady_clock::now();
    // A job that only filled the step's last gap keeps its place.
    if (parts.empty()) queued->last_turn = steps_;
    parts.push_back({queued, first, queued->started - first});
  }
  stats_.waiting -= count;
  stats_.running += count;
  stats_.step_tokens += rows;
  const std::size_t bucket = std::bit_width(static_cast<std::uint64_t>(rows - 1));
  stats_.steps_by_tokens.resize(std::max(stats_.steps_by_tokens.size(), bucket + 1));
  ++stats_.steps_by_tokens[bucket];
  return parts;
}

void JobQueue::retire(std::span<const JobPart> parts) {
  for (const JobPart& part : parts) {
    QueuedJob& queued = *part.job;
    std::unique_lock lock(mutex_);
    stats_.running -= static_cast<int>(part.count);
    queued.finished += part.count;
    if (queued.finished < queued.job.texts.size() || !queued.on_result) continue;
    const auto on_result = std::exchange(queued.on_result, nullptr);
    std::erase(jobs_, part.job);
    lock.unlock();
    PoolingResult result = finish_job(queued.job, std::move(queued.values));
    result.scheduled_at = queued.scheduled_at;
    on_result(std::move(result));
  }
}

void JobQueue::cancel(QueuedJob& job) {
  // What the callback holds is destroyed after the lock is given up.
  std::function<void(PoolingResult)> on_result;
  const std::lock_guard lock(mutex_);
  on_result = std::exchange(job.on_result, nullptr);
  if (!on_result) return;
  stats_.waiting -= static_cast<int>(job.job.texts.size() - job.started);
  std::erase_if(jobs_,
                [&](const std::shared_ptr<QueuedJob>& other) { return other.get() == &job; });
}

void JobQueue::close(const std::string& reason) {
  std::vector<std::function<void(PoolingResult)>> callbacks;
  {
    const std::lock_guard lock(mutex_);
    if (closing_reason_) return;
    closing_reason_ = reason;
    for (const auto& queued : std::exchange(jobs_, {}))
      callbacks.push_back(std::exchange(queued->on_result, nullptr));
    stats_.waiting = 0;
    has_work_.notify_all();
  }
  for (const auto& on_result : callbacks) on_result({.error = reason});
}

std::optional<std::string> JobQueue::closing_reason() const {
  const std::lock_guard lock(mutex_);
  return closing_reason_;
}

EngineStats JobQueue::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace sailfin
