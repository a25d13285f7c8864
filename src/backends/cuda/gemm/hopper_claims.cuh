#pragma once

// How a team learns its tiles if it claims them as it goes (GemmPlan::claims_tiles). One thread
// takes the next from a counter, and posts it in a ring of words in each block's shared memory. A
// word names its round, so readers need no barrier.

#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda {

/// Who walks a block's tiles.
enum class Walker : std::uint8_t { kWeightLoader, kThread, kWarp };

struct TileClaims {
  static constexpr int kSlots = 4;
  static constexpr int kRoundBits = 3;
  static constexpr unsigned kRoundMask = (1U << kRoundBits) - 1;

  /// Before the block or its partner goes on.
  __device__ void clear() const {
    store_shared(slots, {kRoundMask, kRoundMask, kRoundMask, kRoundMask});
    __threadfence();
  }

  /// Each team ends with one claim that finds nothing, and the last of those resets the counter.
  __device__ __forceinline__ void claim(int round, unsigned* counter, int tiles, int pair) const {
    const unsigned word =
        atomicInc(counter, tiles + gridDim.y - 1) << kRoundBits | (round & kRoundMask);
    for (int block = 0; block < pair; ++block) post_word(in_block(slot(round), block), word);
  }

  template <Walker kWalker>
  __device__ __forceinline__ int await(int round) const {
    unsigned word = 0;
    do {
      word = peek_word(slot(round));
      // All lanes agree, but the compiler must know it.
      if constexpr (kWalker == Walker::kWarp) word = __shfl_sync(kAllLanes, word, 0);
    } while (((word ^ round) & kRoundMask) != 0);
    return static_cast<int>(word >> kRoundBits);
  }

  __device__ SharedAddress slot(int round) const {
    return slots + round % kSlots * sizeof(unsigned);
  }

  bool are_used;
  SharedAddress slots;
};

}  // namespace sailfin::cuda
