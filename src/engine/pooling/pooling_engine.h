#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/config/model_loading.h"
#include "engine/pooling/job_queue.h"
#include "engine/pooling/pooling_source.h"

namespace sailfin {

class PoolingRunner;

/// An Engine whose model embeds or scores. A text is read whole in one step, so there is no KV
/// cache, no scheduler and no sampling: only a queue, and a thread for each replica.
class PoolingEngine {
 public:
  /// Takes options that have been checked. Throws Error.
  PoolingEngine(const EngineOptions& options, HostResources resources);
  ~PoolingEngine();

  // As in Engine.
  std::unique_ptr<Submission> pool(const PoolingRequest& request,
                                   std::function<void(PoolingResult)> on_result);
  const EngineInfo& info() const { return info_; }
  EngineStats stats() const;
  std::optional<std::string> failure() const;

  const ModelText& text() const { return source_.text; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Replica {
    /// When it began the step that it is at, or never.
    std::atomic<Clock::time_point> busy_since = Clock::time_point::max();
    std::atomic<std::int64_t> texts = 0;
    std::promise<void> loaded;
    std::future<void> is_loaded = loaded.get_future();
    std::jthread thread;
  };

  void run_replica(Replica& replica, Device& device);
  void serve(Replica& replica, PoolingRunner& runner, std::size_t most_steps);

  std::vector<PlacedDevice> devices_;
  PoolingSource source_;
  PoolingPlan plan_;
  EngineInfo info_;
  std::shared_ptr<JobQueue> queue_ = std::make_shared<JobQueue>();
  std::deque<Replica> replicas_;
};

}  // namespace sailfin
