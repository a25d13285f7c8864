#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/pooling/pooling_job.h"
#include "ops/step.h"
#include "sailfin/engine.h"

namespace sailfin {

/// A job from its submission until its last step has ended. The queue's lock guards what changes.
struct QueuedJob {
  PoolingJob job;
  /// Null once it has ended or was cancelled.
  std::function<void(PoolingResult)> on_result;
  std::vector<float> values = std::vector<float>(job.texts.size() * job.width);
  std::size_t started = 0;
  std::size_t finished = 0;
  /// The step that last took any of its texts.
  std::int64_t last_turn = -1;
  std::chrono::steady_clock::time_point scheduled_at;
};

/// Adjacent texts of one job, which only the step that has them may touch.
struct JobPart {
  std::span<const PoolingText> texts() const {
    return std::span(job->job.texts).subspan(first, count);
  }

  std::shared_ptr<QueuedJob> job;
  std::size_t first = 0;
  std::size_t count = 0;
};

/// The jobs that wait for any replica. The urgent go first, and equals take turns, so that one
/// query need not wait for a whole corpus. Any thread may use it.
class JobQueue : public std::enable_shared_from_this<JobQueue> {
 public:
  /// Throws Error once the queue is closed.
  std::unique_ptr<Submission> add(PoolingJob job, std::function<void(PoolingResult)> on_result);

  /// The texts of a step: at least one if there is any, however long. With `waits`, it gives none
  /// only once the queue is closed.
  std::vector<JobPart> take(const StepLimits& limits, bool waits);
  /// Their values have been written. Calls back the jobs that this completes.
  void retire(std::span<const JobPart> parts);

  /// Ends all jobs with this error. The first reason stays.
  void close(const std::string& reason);
  std::optional<std::string> closing_reason() const;
  EngineStats stats() const;

 private:
  class Handle;

  void cancel(QueuedJob& job);

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  /// All that have not ended.
  std::vector<std::shared_ptr<QueuedJob>> jobs_;
  std::int64_t steps_ = 0;
  EngineStats stats_;
  std::optional<std::string> closing_reason_;
};

}  // namespace sailfin
