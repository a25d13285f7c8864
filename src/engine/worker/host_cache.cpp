#include "engine/worker/host_cache.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "backends/cpu/host.h"
#include "core/error.h"
#include "core/log.h"
#include "core/math.h"
#include "engine/memory/memory_plan.h"

namespace sailfin {
namespace {

/// A step that takes longer hides the delay of the next one's launch.
constexpr std::chrono::milliseconds kRecent(100);

/// Memory that is touched and then found missing ends the process, with no error to catch.
void check_host_has(std::size_t bytes) {
  constexpr std::size_t kMostSpared = std::size_t{2} << 30;
  constexpr std::size_t kSparedShare = 20;
  const MemoryStatus host = cpu::host_memory();
  if (host.available >= bytes + std::min(host.total / kSparedShare, kMostSpared)) return;
  fail("only {} of the host's memory is left", show_bytes(host.available));
}

int pages_in(std::size_t bytes, const KvCache& cache) {
  return static_cast<int>(std::max<std::size_t>(bytes / cache.page_bytes(), 1));
}

}  // namespace

HostCache::HostCache(Device& device, const KvCache& cache, int rank, int pages, Handlers handlers)
    : device_(device),
      cache_(cache),
      pages_(pages),
      handlers_(std::move(handlers)),
      link_(device.create_host_link()),
      pages_per_piece_(pages_in(link_->portions().pin_bytes, cache)),
      pieces_(ceil_div(pages, pages_per_piece_)),
      progress_{.rank = rank},
      pinner_([this](const std::stop_token& stop) { pin(stop); }) {}

HostCache::~HostCache() { is_stopping_ = true; }

void HostCache::post(const Transfers& transfers) {
  if (!transfers.saves.empty()) {
    saver_.post([this, moves = transfers.saves] { copy(moves, /*is_save=*/true); });
  }
  if (!transfers.loads.empty()) {
    loader_.post([this, moves = transfers.loads] { copy(moves, /*is_save=*/false); });
  }
}

std::span<std::byte> HostCache::memory_of(PageId page) const {
  if (page < 0 || page >= pinned_) fail("the host tier has no page {}", page);
  std::byte* first = pieces_[page / pages_per_piece_].get();
  return {first + page % pages_per_piece_ * cache_.page_bytes(), cache_.page_bytes()};
}

void HostCache::pin(const std::stop_token& stop) {
  const Clock::time_point start = Clock::now();
  const auto bytes_of = [&](int pages) { return pages * cache_.page_bytes(); };
  int pinned = 0;
  try {
    device_.attach_thread();
    for (Buffer& piece : pieces_) {
      const int pages = std::min(pages_per_piece_, pages_ - pinned);
      check_host_has(bytes_of(pages));
      const auto [memory, pause] = link_->pin(bytes_of(pages));
      piece = memory;
      pinned_ = pinned += pages;
      report([&](HostProgress& progress) { progress.pages.pinned = pinned; });
      if (Clock::now() - last_step_.load() < kRecent) sleep_unless_stopped(stop, pause);
      if (stop.stop_requested()) return;
    }
    if (progress_.rank > 0) return;
    log_info("The host tier is ready, {:.1f} s after the start",
             std::chrono::duration<double>(Clock::now() - start).count());
  } catch (const std::exception& error) {
    log_warning("The host tier stays at {} of {}: {}; free memory or lower --kv-offloading-size",
                show_bytes(bytes_of(pinned)), show_bytes(bytes_of(pages_)), error.what());
  }
}

void HostCache::copy(std::span<const PageMove> moves, bool is_save) {
  const std::size_t at_once = pages_in(link_->portions().copy_bytes, cache_);
  std::vector<StridedCopy> copies;
  try {
    device_.attach_thread();
    while (!moves.empty() && !is_stopping_) {
      const std::span piece = moves.first(std::min(at_once, moves.size()));
      moves = moves.subspan(piece.size());
      copies.clear();
      for (const auto& [device, host] : piece) {
        cache_.list_copies(device, memory_of(host).data(), copies);
      }
      const Clock::time_point start = Clock::now();
      is_save ? link_->to_host(copies) : link_->to_device(copies);
      const std::chrono::duration<double> time = Clock::now() - start;
      report([&](HostProgress& progress) {
        (is_save ? progress.pages.saved : progress.pages.loaded) += std::ssize(piece);
        (is_save ? progress.save_seconds : progress.load_seconds) += time.count();
      });
    }
  } catch (const std::exception& error) {
    // Progress is a count, so a later copy would pass for this one.
    is_stopping_ = true;
    handlers_.on_failure(error.what());
  }
}

void HostCache::report(const std::function<void(HostProgress&)>& change) {
  const std::lock_guard lock(mutex_);
  change(progress_);
  handlers_.on_progress(progress_);
}

}  // namespace sailfin
