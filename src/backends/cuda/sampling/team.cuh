#pragma once

// The blocks that share a row of logits: a cluster on Hopper, and one block elsewhere.

#include "backends/cuda/ptx/cluster_memory.cuh"
#include "backends/cuda/sampling/row_scan.cuh"
#include "core/math.h"

namespace sailfin::cuda {

/// The first `blocks` along x. They exchange values through boards in their shared memory, so each
/// must call sync() before it ends.
class Team {
 public:
  __device__ explicit Team(unsigned blocks) : blocks_(blocks) {}

  __device__ bool has_this_block() const { return blockIdx.x < blocks_; }

  __device__ LogitRow part_of(const LogitRow& row) const {
    const int length = ceil_div(row.size, static_cast<int>(blocks_) * kWarpSize) * kWarpSize;
    const int first = blockIdx.x * length;
    return {row.logits, min(first + length, row.size), first};
  }

  /// Also orders the team's writes to global memory.
  __device__ void sync() const {
    if (blocks_ > 1) {
      sync_cluster();
    } else {
      __syncthreads();
    }
  }

  /// Has a place for each thread. Two boards take turns, so an exchange needs only one barrier.
  __device__ unsigned long long* next_board() {
    turn_ ^= 1;
    return board_of_this_block();
  }

  /// Over the team, at this thread's place.
  __device__ unsigned long long sum_of_boards() const {
    sync();
    unsigned long long sum = 0;
    for (unsigned block = 0; block < blocks_; ++block) sum += board_of(block)[threadIdx.x];
    return sum;
  }

  // Both are over all the team's threads.
  __device__ Ranked best(Ranked own) {
    return reduce(own, [](Ranked a, Ranked b) { return max(a, b); });
  }
  __device__ unsigned long long sum(unsigned long long own) {
    return reduce(own, [](unsigned long long a, unsigned long long b) { return a + b; });
  }

 private:
  /// Zero must change no result of `combine`.
  template <typename Combine>
  __device__ __forceinline__ unsigned long long reduce(unsigned long long own,
                                                       const Combine& combine) {
    own = reduce_block(own, combine);
    if (blocks_ == 1) return own;
    unsigned long long* const board = next_board();
    if (threadIdx.x == 0) *board = own;
    sync();
    const unsigned lane = threadIdx.x % kWarpSize;
    own = lane < blocks_ ? *board_of(lane) : 0;
    for (int step = 1; step < kWarpSize; step *= 2) {
      own = combine(own, __shfl_xor_sync(kAllLanes, own, step));
    }
    return own;
  }

  __device__ unsigned long long* board_of_this_block() const {
    __shared__ unsigned long long boards[2][kSamplerThreads];
    return boards[turn_];
  }

  __device__ const unsigned long long* board_of(unsigned block) const {
    return blocks_ > 1 ? of_block(board_of_this_block(), block) : board_of_this_block();
  }

  unsigned blocks_;
  int turn_ = 0;
};

}  // namespace sailfin::cuda
