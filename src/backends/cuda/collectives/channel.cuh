#pragma once

#include "backends/cuda/collectives/link.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/element.cuh"
#include "backends/cuda/ptx/system_scope.cuh"

namespace sailfin::cuda {

__device__ __forceinline__ int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int warp_in_block() { return thread_in_block() / kWarpSize; }
__device__ __forceinline__ int warps_in_block() { return blockDim.y * blockDim.x / kWarpSize; }

__device__ __forceinline__ void add_to(Floats& sum, const Floats& values) {
  for (int i = 0; i < kVectorSize; ++i) sum.at[i] += values.at[i];
}

/// A block's end of its channel, for all its threads.
///
/// After a meeting, all that any rank's block did before it is visible. It returns false if the
/// mesh has failed, and the block must then leave at once.
class Channel {
 public:
  /// Waits for the predecessor, which may have used the channel.
  __device__ explicit Channel(const Link& link) : link_(link) {
    wait_for_predecessor();
    meetings_ = own().meetings[blockIdx.x];
    has_given_up_ = own().has_given_up != 0;
  }

  /// A rank is at most one meeting ahead, so this picks one of two buffers that nobody still reads.
  __device__ int parity() const { return meetings_ % 2; }

  /// The first meeting of a kernel that reaches into its peers' buffers. `offers` is shared memory,
  /// and gets each rank's.
  __device__ __forceinline__ bool open(const Offer& offer, Offer (&offers)[kMostPeers]) {
    return meet([&](Signal& sent) { sent.offer = offer; },
                [&](const Signal& received) { offers[thread_in_block()] = received.offer; });
  }

  __device__ __forceinline__ bool meet() {
    return meet([](Signal&) {}, [](const Signal&) {});
  }

  /// The last meeting. Before it, the next kernel could take the place that a peer needs on the
  /// same GPU.
  __device__ __forceinline__ bool close() {
    const bool has_met = meet();
    release_successor();
    return has_met;
  }

 private:
  __device__ Board& own() const { return *link_.boards[link_.rank]; }

  /// Thread r deals with rank r.
  template <typename Send, typename Receive>
  __device__ __forceinline__ bool meet(const Send& send, const Receive& receive) {
    const int peer = thread_in_block();
    __syncthreads();
    ++meetings_;
    if (peer < link_.size && !has_given_up_) {
      Signal& sent = link_.boards[peer]->signals[blockIdx.x][link_.rank];
      send(sent);
      store_release(&sent.meetings, meetings_);
      if (peer == 0) own().meetings[blockIdx.x] = meetings_;
      const Signal& received = own().signals[blockIdx.x][peer];
      has_given_up_ = !wait_for(received);
      receive(received);
    }
    return !__syncthreads_or(has_given_up_);
  }

  __device__ __forceinline__ bool wait_for(const Signal& signal) const {
    // The alarm is across PCIe, so it is read a few times in a millisecond.
    constexpr int kPollsPerAlarm = 512;
    std::int64_t deadline = 0;
    while (true) {
#pragma unroll 1
      for (int poll = 0; poll < kPollsPerAlarm; ++poll) {
        if (static_cast<std::int32_t>(load_acquire(&signal.meetings) - meetings_) >= 0) return true;
      }
      const std::int64_t now = nanoseconds_now();
      if (deadline == 0) deadline = now + link_.patience_nanoseconds;
      if (now > deadline || load_acquire(link_.alarm) != 0) break;
    }
    own().has_given_up = 1;
    store_release(link_.alarm, 1);
    return false;
  }

  const Link& link_;
  std::uint32_t meetings_;
  bool has_given_up_;
};

}  // namespace sailfin::cuda
