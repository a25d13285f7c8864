#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/open_device.h"
#include "cache/page_map.h"
#include "core/worker_thread.h"
#include "engine/config/model_loading.h"
#include "engine/draft/draft_policy.h"
#include "engine/executor/node_pages.h"
#include "engine/executor/rank_messages.h"
#include "engine/worker/runner.h"

namespace sailfin {

/// The ranks of this node: a device, a runner and a thread for each.
class LocalRanks {
 public:
  /// They are called on the ranks' threads, and those of their host tiers.
  struct Handlers {
    std::function<void(RankResult)> on_result;
    std::function<void(const HostProgress&)> on_progress;
    std::function<void(const std::string& reason)> on_failure;
  };

  /// `model` must outlive the ranks.
  LocalRanks(const ModelSource& model, const Settings& settings, std::vector<PlacedDevice> devices,
             Handlers handlers);
  ~LocalRanks();

  // The start. Both throw Error.
  /// Loads the weights and connects the ranks. `rendezvous` is null if there is no other node.
  NodeReport load(Rendezvous* rendezvous);
  /// Takes the smallest cache and host tier that any node reported.
  void start(int blocks, int host_pages);

  // Once the ranks are loaded.
  StepCost step_cost() const;
  /// Unset without speculation.
  std::optional<DraftPolicy> draft_policy() const;
  const CacheSpec& cache_spec() const { return ranks_.front().runner->cache_spec(); }

  PageMap page_map() const;
  NodePages pages() const;

  /// For this node's ranks of a TP group, if it has any. DP ranks count through all replicas.
  void post(int dp_rank, RankCommand command);
  /// Ends the ranks' waits for each other, and their work. Any thread may call it.
  void abort();

 private:
  struct Rank {
    int number = 0;
    PlacedDevice device;
    std::unique_ptr<TensorSource> tensors;
    RankWeights weights;
    std::unique_ptr<Mesh> mesh;
    std::optional<Runner> runner;
    std::optional<HostCache> host_cache;
    /// The one thread that runs steps.
    std::optional<WorkerThread> thread;

    std::future<void> post(std::function<void()> task);
  };
  /// The ranks on one GPU, or on the CPU. They divide its memory.
  using Sharers = std::vector<Rank*>;

  Partition partition_of(const Rank& rank) const;
  std::vector<Sharers> ranks_by_processor();
  /// Runs the task on all ranks' threads at once, and throws the first error.
  void on_each(const std::function<void(Rank&)>& task);
  MemoryStatus memory_of(const Sharers& sharers);
  void check_room(const Sharers& sharers, const MemoryStatus& memory) const;
  void connect(Rendezvous* rendezvous);
  void obey(Rank& rank, const RankCommand& command);
  void report_failure(const Rank& rank, const std::string& reason);

  const ModelSource& model_;
  Settings settings_;
  Handlers handlers_;
  std::vector<Rank> ranks_;
  /// Unmapping a large checkpoint takes a good part of the time that reading it did.
  std::future<void> closing_files_;
  /// Guards the ranks' meshes while they appear.
  std::mutex mutex_;
  std::atomic<bool> is_aborted_ = false;
};

}  // namespace sailfin
