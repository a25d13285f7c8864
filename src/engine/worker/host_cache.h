#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "cache/transfers.h"
#include "core/worker_thread.h"
#include "engine/worker/kv_cache.h"
#include "ops/host_link.h"

namespace sailfin {

/// How far one rank's HostCache has got.
struct HostProgress {
  int rank = 0;
  TransferProgress pages;
  double save_seconds = 0;
  double load_seconds = 0;
};

/// One rank's memory of the host tier, and the threads that pin it and copy pages each way. All go
/// piece by piece, so that a step's own upload never waits behind much. Any thread may use it.
class HostCache {
 public:
  /// They are called on its threads, and progress in order.
  struct Handlers {
    std::function<void(const HostProgress&)> on_progress;
    std::function<void(const std::string& reason)> on_failure;
  };

  /// Starts to pin memory for `pages`. The device and the cache must outlive it.
  HostCache(Device& device, const KvCache& cache, int rank, int pages, Handlers handlers);
  /// Drops the copies that have not begun.
  ~HostCache();

  void post(const Transfers& transfers);
  /// Throws Error unless the page has been pinned.
  std::span<std::byte> memory_of(PageId page) const;
  /// Pinning gives way to steps.
  void note_step() { last_step_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  void pin(const std::stop_token& stop);
  void copy(std::span<const PageMove> moves, bool is_save);
  void report(const std::function<void(HostProgress&)>& change);

  Device& device_;
  const KvCache& cache_;
  int pages_;
  Handlers handlers_;
  std::unique_ptr<HostLink> link_;
  int pages_per_piece_;
  /// Each is set before its pages are reported, and so before any copy names them.
  std::vector<Buffer> pieces_;
  std::atomic<int> pinned_ = 0;
  std::atomic<Clock::time_point> last_step_;
  std::atomic<bool> is_stopping_ = false;
  std::mutex mutex_;
  HostProgress progress_;

  WorkerThread saver_;
  WorkerThread loader_;
  std::jthread pinner_;
};

}  // namespace sailfin
