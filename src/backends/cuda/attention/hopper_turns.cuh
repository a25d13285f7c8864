#pragma once

#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda {

/// Warpgroups take turns on the tensor cores, so that one's softmax runs during another's products.
/// Each waits for its turn at a named barrier of its own.
template <int kGroups>
struct Turns {
  static constexpr int kFirstBarrier = 1;
  static constexpr int kFirstFreeBarrier = kFirstBarrier + kGroups;

  static __device__ __forceinline__ void take(int group) {
    sync_named(kFirstBarrier + group, 2 * kWarpgroupSize);
  }
  static __device__ __forceinline__ void pass(int group) {
    arrive_named(kFirstBarrier + (group == kGroups - 1 ? 0 : group + 1), 2 * kWarpgroupSize);
  }
  /// Gives warpgroup 0 the first turn.
  static __device__ __forceinline__ void open(int group) {
    if (group == kGroups - 1) pass(kGroups - 1);
  }
  /// Takes the turn that was passed last, so that no barrier is left half full.
  static __device__ __forceinline__ void close(int group) {
    if (group == 0) take(0);
  }
};

}  // namespace sailfin::cuda
