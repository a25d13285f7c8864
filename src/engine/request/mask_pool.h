#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include "engine/request/mask_builder.h"
#include "text/grammar/grammar.h"

namespace sailfin {

/// One choice's way through its grammar. It belongs to the pool while it is under way, and to the
/// step thread otherwise.
struct MaskJob {
  enum class Stage : std::uint8_t { kIdle, kUnderWay, kDone };

  explicit MaskJob(const std::shared_ptr<Grammar>& shared)
      : grammar(shared.get()), matcher(shared) {}

  std::atomic<Stage> stage = Stage::kIdle;
  std::stop_source stop;
  const Grammar* const grammar;
  GrammarMatcher matcher;

  std::vector<TokenId> reply;
  std::vector<TokenId> drafts;
  std::vector<std::uint32_t> masks;
  std::optional<Fault> fault;
  /// From its start to its end, the last time.
  std::chrono::nanoseconds duration = {};
  /// Guarded by the pool's mutex.
  std::function<void()> on_done;
};

/// Threads that build the masks that no earlier reply has needed. It starts as many as there is
/// work for, and gives only a few to any one grammar, so a slow one leaves the others their share.
class MaskPool {
 public:
  using Clock = std::chrono::steady_clock;

  MaskPool() = default;
  ~MaskPool();

  void start(const std::shared_ptr<MaskJob>& job);
  /// Whether all are done.
  bool wait_for(std::span<MaskJob* const> jobs, Clock::time_point deadline);
  /// False if the job is done already. Otherwise a thread of the pool calls `on_done` once it is.
  bool call_when_done(MaskJob& job, std::function<void()> on_done);

 private:
  struct Load {
    int queued = 0;
    int running = 0;
  };

  struct Queued {
    std::shared_ptr<MaskJob> job;
    Clock::time_point since;
  };

  void work();
  void run(MaskJob& job);

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_result_;
  std::list<Queued> queue_;
  std::map<const Grammar*, Load> loads_;
  /// The jobs that could run at once.
  std::size_t demand_ = 0;
  std::stop_source shutdown_;
  std::vector<std::thread> threads_;
};

}  // namespace sailfin
