#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "distributed/cluster.h"
#include "engine/executor/local_ranks.h"
#include "engine/executor/node_calls.h"

namespace sailfin {

/// This process's ranks, and its way to those of the others. The first node gives the commands,
/// and gets all results. Any thread may use it.
class Executor {
 public:
  /// Returns when the ranks of all nodes are ready. `model` must outlive this, and so must what the
  /// handlers use, which run on any thread. `on_failure` is called at most once, and `on_progress`
  /// when host_progress() has changed for a replica. Throws Error.
  Executor(const ModelSource& model, const Settings& settings, std::vector<PlacedDevice> devices,
           std::function<void(const std::string& reason)> on_failure,
           std::function<void(int replica)> on_progress = {});
  ~Executor();

  const CachePlan& cache_plan() const { return summary_.cache; }
  int host_pages() const { return summary_.host_pages; }
  StepCost step_cost() const { return local_.step_cost(); }
  const CacheSpec& cache_spec() const { return local_.cache_spec(); }
  std::optional<DraftPolicy> draft_policy() const { return local_.draft_policy(); }
  int vocab_size() const { return vocab_size_; }
  const std::vector<RankInfo>& ranks() const { return summary_.ranks; }
  const Layout& layout() const { return settings_.layout; }
  PageMap page_map() const { return local_.page_map(); }
  NodePages pages() const { return local_.pages(); }

  // For the first node, from one thread for each replica.
  /// Queues a step, with an order for each DP rank.
  void launch(int replica, std::vector<StepOrder> orders);
  /// Lets the last step sample in a DP rank whose order waits for masks. Must precede the next
  /// launch.
  void sample(int replica, int dp_rank, StepMasks masks);
  /// Waits for the oldest step, and gives a result for each of the replica's ranks. Throws Error if
  /// a rank has failed, or takes longer than Settings::patience.
  std::vector<RankResult> finish(int replica);
  void transfer(int replica, int dp_rank, Transfers transfers);
  /// Steps that are launched later find the adapter in that slot.
  void load_lora(int replica, int dp_rank, int slot, const PackedLora& packed);
  /// The least pages of a DP rank's TP ranks, and the sum of their times.
  HostProgress host_progress(int replica, int dp_rank);

  /// For the first node, from any thread: has another node's service answer. The future is ready
  /// only when that has ended, or the engine has failed.
  std::future<std::string> call(int node, std::string request);

  /// For the other nodes. Returns when the first has shut down, and throws Error if any fails.
  void follow(const NodeService& service);

  /// Stops all ranks of all nodes. The first reason stands.
  void fail(const std::string& reason);

 private:
  void join_cluster(const ModelSource& model);
  void start_ranks();
  void command(int dp_rank, RankCommand command);
  void receive(const std::string& message);
  /// Unless this node has left the cluster.
  void send(int node, std::string message);
  void deliver(RankResult result);
  void deliver(const HostProgress& progress);
  /// False if there was a failure before.
  bool note_failure(const std::string& reason);
  /// Leaves the cluster, and has the ranks drop their work.
  void stop();

  Settings settings_;
  int vocab_size_;
  std::function<void(const std::string&)> on_failure_;
  std::function<void(int)> on_progress_;
  NodeReport summary_;
  NodeCalls calls_;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// By replica.
  std::vector<std::vector<RankResult>> results_;
  /// By rank.
  std::vector<HostProgress> progress_;
  std::optional<std::string> failure_;
  bool is_dismissed_ = false;
  /// Guarded too, as ranks and the cluster call each other while it comes and goes.
  std::unique_ptr<Cluster> cluster_;

  LocalRanks local_;
};

}  // namespace sailfin
