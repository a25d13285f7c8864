#include "backends/cuda/collectives/communicator.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "backends/cuda/check.h"
#include "core/error.h"
#include "core/patience.h"

namespace sailfin::cuda {
namespace {

using Clock = std::chrono::steady_clock;

/// What a side stream may take. It is enough to fill a network.
constexpr int kMostBlocks = 16;
constexpr std::chrono::milliseconds kNap{10};
/// For a call to return before its communicator is aborted. One that is stuck ends only by that.
constexpr std::chrono::milliseconds kCallGrace{500};
constexpr std::chrono::seconds kClosingGrace{2};
/// Connecting takes seconds, however short the patience.
constexpr std::chrono::seconds kLeastConnectingTime{60};

}  // namespace

/// What the thread shares, and may outlive the Communicator with.
class Communicator::Keeper {
 public:
  Keeper(const GroupPlan& plan, int seat)
      : alarm(plan.alarm),
        gpu_index_(plan.seats[seat].index),
        rank_(plan.first_rank + seat),
        size_(plan.size),
        blocks_(std::min(plan.most_blocks(), kMostBlocks)) {}

  void run(const Nccl::Id& id) {
    try {
      check(cudaSetDevice(gpu_index_), "opening the GPU");
      handle_ = nccl_.join(id, rank_, size_, blocks_);
      warm_up();
      while (!is_closing) inspect();
    } catch (const Error& error) {
      alarm->raise(error.what());
    }
    const std::unique_lock lock(calling_, kCallGrace);
    if (handle_ != nullptr) nccl_.abort(handle_);
  }

  void call(const std::function<void(Nccl::Handle)>& queue) {
    const std::lock_guard lock(calling_);
    alarm->check();
    nccl_.check(nccl_.start_group(), "starting a collective");
    try {
      queue(handle_);
    } catch (...) {
      nccl_.end_group();
      throw;
    }
    nccl_.check(nccl_.end_group(), "launching a collective");
  }

  void watch(CudaStream& stream) {
    ++watched_;
    stream.record(latest_);
  }

  const std::shared_ptr<Alarm> alarm;
  std::atomic<bool> is_ready = false;
  std::atomic<bool> is_closing = false;

 private:
  /// NCCL connects two ranks when they first send to each other. All send to the first.
  void warm_up() {
    words_ = allocate_device(size_);
    CudaStream stream;
    call([&](Nccl::Handle handle) {
      if (rank_ > 0) {
        nccl_.check(nccl_.send(words_.get(), 1, Nccl::Type::kByte, 0, handle, stream.handle()),
                    "connecting");
      }
      for (int peer = 1; rank_ == 0 && peer < size_; ++peer) {
        nccl_.check(
            nccl_.receive(words_.get() + peer, 1, Nccl::Type::kByte, peer, handle, stream.handle()),
            "connecting");
      }
    });
    stream.record(latest_);
    while (!latest_.is_done()) inspect();
    is_ready = true;
  }

  /// Throws Error once the mesh has failed.
  void inspect() {
    std::this_thread::sleep_for(kNap);
    Nccl::Status status = Nccl::Status::kSuccess;
    nccl_.check(nccl_.find_async_error(handle_, &status), "running a collective");
    nccl_.check(status, "running a collective");
    const std::uint64_t watched = watched_;
    const bool is_same = std::exchange(inspected_, watched) == watched && watched > 0;
    if (!is_same || latest_.is_done()) patience_ = Patience(alarm->patience);
    if (patience_.is_spent()) alarm->raise_for_timeout();
    alarm->check();
  }

  const Nccl& nccl_ = Nccl::get();
  int gpu_index_;
  int rank_;
  int size_;
  int blocks_;
  Nccl::Handle handle_ = nullptr;
  std::timed_mutex calling_;
  Buffer words_;
  CudaEvent latest_;
  /// How often watch() has been called, and how often at the last inspection.
  std::atomic<std::uint64_t> watched_ = 0;
  std::uint64_t inspected_ = 0;
  Patience patience_{alarm->patience};
};

Communicator::Communicator(const GroupPlan& plan, int seat, const Nccl::Id& id)
    : keeper_(std::make_shared<Keeper>(plan, seat)) {
  std::promise<void> end;
  end_ = end.get_future();
  std::thread([keeper = keeper_, id, end = std::move(end)]() mutable {
    keeper->run(id);
    keeper.reset();
    end.set_value();
  }).detach();
}

Communicator::~Communicator() {
  keeper_->is_closing = true;
  end_.wait_for(kClosingGrace);
}

void Communicator::wait_until_ready() const {
  Alarm& alarm = *keeper_->alarm;
  Patience patience(std::max<Clock::duration>(alarm.patience, kLeastConnectingTime));
  while (!keeper_->is_ready) {
    if (patience.is_spent()) {
      alarm.raise(
          "NCCL did not connect in time; check that the other nodes are running, and set "
          "NCCL_SOCKET_IFNAME to the network interface that joins them");
    }
    alarm.check();
    std::this_thread::sleep_for(kNap);
  }
}

void Communicator::call(const std::function<void(Nccl::Handle)>& queue) { keeper_->call(queue); }

void Communicator::watch(CudaStream& stream) { keeper_->watch(stream); }

}  // namespace sailfin::cuda
