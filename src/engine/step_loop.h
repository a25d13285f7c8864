#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "engine/cache_access.h"
#include "engine/executor/executor.h"
#include "engine/output/output_thread.h"
#include "engine/request/inbox.h"
#include "engine/step_masks.h"
#include "sailfin/engine.h"
#include "scheduler/scheduler.h"

namespace sailfin {

/// What requests are told once ranks have failed.
inline std::string failure_message(const std::string& reason) {
  return "the engine has failed: " + reason;
}

/// The thread that schedules, launches and retires the steps of one replica, for all its DP ranks.
/// With two in flight, it prepares each step while the devices run the one before, so they never
/// wait for it.
class StepLoop {
 public:
  /// The references must outlive the loop.
  StepLoop(int replica, const Settings& settings, const SchedulerOptions& options,
           Executor& executor, Inbox& inbox, MaskPool& mask_pool, OutputThread& outputs,
           const CacheAccess& cache_access);
  /// Closes the inbox, and ends the unfinished choices with an error.
  ~StepLoop();

  /// Appends those of each DP rank. What counts the replica's steps is in its first.
  void list_stats(std::vector<EngineStats>& stats) const;
  /// Appends for each DP rank how many of its choices have ended.
  void count_ended(std::vector<std::int64_t>& counts) const;

 private:
  /// The chunks of each DP rank.
  using ChunksByRank = std::vector<std::vector<Chunk>>;

  void run();
  void serve();
  /// False once the inbox is closed.
  bool read_mail();
  /// For mail, or for a transfer to end.
  void wait_for_work();
  void run_errands(int dp_rank);
  /// Also starts the transfers that are due.
  void schedule(ChunksByRank& step);
  /// False if there was nothing to launch.
  bool launch_step();
  void load_loras(const ChunksByRank& step);
  void send_masks(ChunksByRank& step);
  void retire_step();
  void retire_chunk(const Chunk& chunk, std::span<const SampleResult> results,
                    std::span<const ScoredToken> alternatives, Report& report);
  /// `run` is the result of its first sampled row.
  void weigh_drafts(const Chunk& chunk, const SampleResult& run, int gained);
  void ask_for_drafts(Choice& choice, int batch, int matched_tokens);
  void fail_unfinished();
  void publish_stats();
  void add_host_stats(std::size_t dp_rank);
  EngineStats& counts_of(const Choice& choice) { return counts_[choice.dp_rank % counts_.size()]; }
  Scheduler& scheduler_of(const Sequence& sequence);

  int replica_;
  Settings settings_;
  Executor& executor_;
  Inbox& inbox_;
  OutputThread& outputs_;
  const CacheAccess& cache_access_;
  MaskGatherer masks_;
  std::optional<DraftPolicy> policy_;
  std::deque<Scheduler> schedulers_;
  /// For each DP rank, as its scheduler last heard.
  std::vector<HostProgress> host_progress_;
  /// The choices that each DP rank has had.
  std::vector<std::int64_t> arrived_;
  /// For each DP rank, the read_share() of its latest step.
  std::vector<double> read_shares_ = std::vector(settings_.layout.dp_size, 1.0);
  /// A ring of the steps in flight.
  std::vector<ChunksByRank> steps_;
  std::size_t launched_ = 0;
  std::size_t retired_ = 0;
  /// Those that are not done yet, oldest first.
  std::vector<Errand> errands_;
  /// For each DP rank, the counters that the loop itself keeps.
  std::vector<EngineStats> counts_;

  mutable std::mutex stats_mutex_;
  std::vector<EngineStats> stats_;
  std::vector<std::int64_t> ended_;
  std::thread thread_;
};

}  // namespace sailfin
