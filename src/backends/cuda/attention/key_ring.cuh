#pragma once

#include <algorithm>

#include "backends/cuda/attention/warp_attention.cuh"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda {

/// One warp's queue of key and value tiles in shared memory.
///
/// On Hopper a whole tile comes by bulk copy, which can tell L2 to evict it first. Other GPUs, and
/// the last, partial tile of a 16-bit cache, use cp.async, which can fill unwritten slots with
/// zeros.
template <typename Layout>
class KeyRing {
 public:
  static constexpr int kTileBytes = kKeyTile * Layout::kTokenBytes;

  /// The stages that each of a multiprocessor's `warps` warps can have.
  static constexpr int stages_for(int warps) {
    return std::min(kDecodeRingBytes / (2 * kTileBytes * warps), kRingBarriersBytes / kBarrierSize);
  }
  static constexpr unsigned bytes(int stages) {
    return stages * 2 * kTileBytes + kRingBarriersBytes;
  }

  __device__ KeyRing(void* memory, int stages, bool has_bulk_copies)
      : start_(shared_address(memory)), stages_(stages), has_bulk_copies_(has_bulk_copies) {
#if __CUDA_ARCH__ >= 900
    const int lane = threadIdx.x % kWarpSize;
    if (has_bulk_copies && lane < stages) init_barrier(barrier(lane), 1);
    publish_barriers();
    __syncwarp();
#endif
  }

  __device__ int stages() const { return stages_; }
  /// The caller's to use while the ring is empty, until reclaim().
  __device__ void* memory() const { return __cvta_shared_to_generic(start_); }

  /// Starts to fetch the tile at `offset` of both planes, of which `real_keys` or more exist.
  __device__ __forceinline__ void fetch(const LayerCache& cache, std::int64_t offset,
                                        int real_keys) {
    const SharedAddress keys = tile(back_);
    if (is_bulk(real_keys)) {
#if __CUDA_ARCH__ >= 900
      if (elect_one()) {
        const std::uint64_t policy = evict_first_policy();
        const auto copy = [&](SharedAddress target, const void* plane) {
          bulk_copy(target, static_cast<const std::byte*>(plane) + offset, kTileBytes,
                    barrier(back_), policy);
        };
        arrive_and_expect(barrier(back_), 2 * kTileBytes);
        copy(keys, cache.keys);
        copy(keys + kTileBytes, cache.values);
      }
#endif
    } else {
      copy_key_tile<Layout>(keys, cache.keys, offset, real_keys);
      copy_key_tile<Layout>(keys + kTileBytes, cache.values, offset, real_keys);
      commit_copies();
    }
    back_ = next(back_);
  }

  /// In place of fetch() past the last tile, so that take() can count groups of copies.
  __device__ __forceinline__ void skip() { commit_copies(); }

  /// Waits for the oldest tile. Its values follow its keys.
  __device__ __forceinline__ SharedAddress take(int real_keys) {
    if (is_bulk(real_keys)) {
#if __CUDA_ARCH__ >= 900
      wait_for_phase(barrier(front_), parities_ >> front_ & 1);
      parities_ ^= 1 << front_;
#endif
    } else if (has_bulk_copies_) {
      wait_for_copies<0>();
    } else {
      wait_for_copies<stages_for(halved_if_wide(kPortableDecodeWarps, Layout::kHeadDim)) - 1>();
    }
    __syncwarp();
    const SharedAddress keys = tile(front_);
    front_ = next(front_);
    return keys;
  }

  __device__ __forceinline__ void reclaim() {
#if __CUDA_ARCH__ >= 900
    fence_async_proxy();
    __syncwarp();
#endif
  }

 private:
  __device__ bool is_bulk(int real_keys) const {
    return has_bulk_copies_ && (Layout::kHoldsCodes || real_keys >= kKeyTile);
  }
  __device__ int next(int stage) const { return stage + 1 == stages_ ? 0 : stage + 1; }
  __device__ SharedAddress tile(int stage) const { return start_ + stage * 2 * kTileBytes; }
  __device__ SharedAddress barrier(int stage) const { return tile(stages_) + stage * kBarrierSize; }

  SharedAddress start_;
  int stages_;
  bool has_bulk_copies_;
  int front_ = 0;
  int back_ = 0;
  int parities_ = 0;
};

}  // namespace sailfin::cuda
