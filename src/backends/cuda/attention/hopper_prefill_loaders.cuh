#pragma once

// The shared memory of hopper_prefill.cu, and the warps that fill it.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/attention/gather_queries.cuh"
#include "backends/cuda/attention/prefill_work.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda::prefill {

template <int kDim>
inline constexpr int kBlockKeysOf = halved_if_wide(kPrefillKeys, kDim);
inline constexpr int kStages = 2;
inline constexpr int kGroupQueries = kPrefillQueries / 2;
inline constexpr int kLoaderWarps = 4;

enum Plane { kKeys, kValues, kQueries };

inline unsigned persistent_blocks(const Queue& queue) {
  // With many small shares, the GPU itself deals them to the multiprocessors that are free.
  constexpr int kContendedWaves = 8;
  return queue.gpu.multiprocessors * (queue.is_contended ? kContendedWaves : 1);
}

/// Every buffer has the cache's layout. The two stages of kQueries are the halves of a tile, one
/// for each warpgroup. Wide heads leave no room for the output, which then replaces the queries.
/// Queries and keys are kKeyDim wide.
template <int kDim, int kKeyDim = kDim>
struct PrefillMemory {
  static constexpr bool kIsWide = kKeyDim > kWideHead / 2;
  static constexpr int kBlockKeys = kBlockKeysOf<kDim>;
  static constexpr int kKeysBytes = kBlockKeys * HeadLayout<kKeyDim>::kTokenBytes;
  static constexpr int kValuesBytes = kBlockKeys * HeadLayout<kDim>::kTokenBytes;
  static constexpr int kQueriesOffset = kStages * (kKeysBytes + kValuesBytes);
  static constexpr int kQueriesBytes = kPrefillQueries * HeadLayout<kKeyDim>::kTokenBytes;
  static constexpr int kOutputOffset = kQueriesOffset + (kIsWide ? 0 : kQueriesBytes);
  static constexpr int kBarriersOffset = kOutputOffset + kQueriesBytes;
  static constexpr int kWorkOffset = kBarriersOffset + 3 * 2 * kStages * kBarrierSize;
  static constexpr int kBytes = kWorkOffset + sizeof(PrefillWork) * 2 * 2;
  // Only an FP8 cache needs the rest.
  static constexpr int kCodesBytes =
      kBlockKeys / kLoaderWarps * HeadLayout<kDim, true>::kTokenBytes;
  static constexpr int kCodesOffset = round_up(kBytes + 2 * kLoaderWarps * kBarrierSize, 128);
  static constexpr int kBytesWithCodes = kCodesOffset + 2 * kLoaderWarps * kCodesBytes;
  static_assert(kStages == 2, "each warpgroup has a stage of queries");

  __device__ SharedAddress buffer(Plane plane, int stage) const {
    if (plane == kQueries) return start + kQueriesOffset + stage * (kQueriesBytes / 2);
    return start + plane * kStages * kKeysBytes +
           stage * (plane == kKeys ? kKeysBytes : kValuesBytes);
  }
  __device__ SharedAddress output() const { return start + kOutputOffset; }
  __device__ SharedAddress full(Plane plane, int stage) const {
    return start + kBarriersOffset + (plane * kStages + stage) * 2 * kBarrierSize;
  }
  __device__ SharedAddress empty(Plane plane, int stage) const {
    return full(plane, stage) + kBarrierSize;
  }
  /// Comes with a warpgroup's queries, and lasts until those of the next round are taken.
  __device__ PrefillWork& work(int group, int round) const {
    return static_cast<PrefillWork*>(
        __cvta_shared_to_generic(start + kWorkOffset))[2 * group + (round & 1)];
  }
  __device__ SharedAddress codes(Plane plane, int loader) const {
    return start + kCodesOffset + (2 * loader + plane) * kCodesBytes;
  }
  __device__ SharedAddress codes_full(Plane plane, int loader) const {
    return start + kBytes + (2 * loader + plane) * kBarrierSize;
  }

  SharedAddress start;
};

template <int kDim>
__device__ __forceinline__ int first_block(const PrefillTile& tile) {
  return tile.first_key & -kBlockKeysOf<kDim>;
}

template <int kDim>
__device__ __forceinline__ int last_block(const PrefillTile& tile) {
  return (tile.end_key - 1) & -kBlockKeysOf<kDim>;
}

/// Unwritten values may be NaN, which a weight of zero would not remove. So the warp itself
/// copies the last, partial 8 tokens of a sequence, and clears the rest of the block.
template <int kDim>
__device__ __forceinline__ void finish_values(SharedAddress buffer, const std::byte* last_octet,
                                              int real_keys) {
  using Layout = HeadLayout<kDim>;
  const int first = real_keys / Layout::kAtomTokens * Layout::kOctetBytes;
#pragma unroll 4
  for (int offset = first + threadIdx.x % kWarpSize * 16;
       offset < kBlockKeysOf<kDim> * Layout::kTokenBytes; offset += kWarpSize * 16) {
    copy_async(buffer + offset, last_octet + offset % Layout::kOctetBytes,
               Layout::token_at(offset) < real_keys);
  }
  commit_copies();
  wait_for_copies<0>();
  fence_async_proxy();
  __syncwarp();
}

/// So may those in the pages before a window.
__device__ __forceinline__ void clear_values(SharedAddress buffer, int bytes) {
#pragma unroll 1
  for (int offset = threadIdx.x % kWarpSize * 16; offset < bytes; offset += kWarpSize * 16) {
    store_shared(buffer + offset, {});
  }
  fence_async_proxy();
  __syncwarp();
}

/// One warp copies the blocks of one plane of a tile, from the last to the first.
template <int kDim, int kPlaneDim, int kRingStages, typename Memory>
__device__ __forceinline__ void load_blocks(const PrefillParams& params, const Memory& memory,
                                            Plane plane, const PrefillWork& work,
                                            RingCursor& ring) {
  using Layout = HeadLayout<kPlaneDim>;
  constexpr int kBlockKeys = kBlockKeysOf<kDim>;
  const AttentionArgs& args = params.args;
  const auto* source =
      static_cast<const std::byte*>(plane == kKeys ? args.cache.keys : args.cache.values);
  const int lane = threadIdx.x % kWarpSize;
  const int run = min(args.shape.page_size, kBlockKeys);
  const auto locate = [&](int key) {
    const int index = page_index(args.shape, key);
    const int page = params.has_packed_pages ? work.tile.first_packed + index
                                             : args.step.pages[work.tile.first_page + index];
    return source + Layout::locate(args.shape, page, work.kv_head, key);
  };
  for (int key = last_block<kDim>(work.tile); key >= first_block<kDim>(work.tile);
       key -= kBlockKeys) {
    const int real = min(max(work.tile.context_length - key, 0), kBlockKeys);
    const int copied = (real + (plane == kKeys ? 7 : 0)) & -8;
    const int skipped = max((work.tile.first_key & -run) - key, 0);
    const int own = lane * run < skipped ? 0 : min(copied - lane * run, run);
    const std::byte* page = own > 0 ? locate(key + lane * run) : nullptr;
    const SharedAddress buffer = memory.buffer(plane, ring.stage);
    const SharedAddress full = memory.full(plane, ring.stage);
    wait_for_phase(memory.empty(plane, ring.stage), ring.parity ^ 1);
    if (own > 0) {
      bulk_copy(buffer + lane * run * Layout::kTokenBytes, page, own * Layout::kTokenBytes, full,
                evict_normal_policy());
    }
    __syncwarp();
    if (plane == kValues && real < kBlockKeys) {
      finish_values<kDim>(buffer, locate(key + ((real - 1) & -8)), real);
    }
    if (plane == kValues && skipped > 0) clear_values(buffer, skipped * Layout::kTokenBytes);
    if (lane == 0) arrive_and_expect(full, (copied - skipped) * Layout::kTokenBytes);
    ring.advance(kRingStages);
  }
}

/// The same with the width that the plane has.
template <int kDim, int kKeyDim, int kRingStages, typename Memory>
__device__ __forceinline__ void load_plane_blocks(const PrefillParams& params, const Memory& memory,
                                                  Plane plane, const PrefillWork& work,
                                                  RingCursor& ring) {
  if constexpr (kKeyDim == kDim) {
    load_blocks<kDim, kDim, kRingStages>(params, memory, plane, work, ring);
  } else if (plane == kKeys) {
    load_blocks<kDim, kKeyDim, kRingStages>(params, memory, kKeys, work, ring);
  } else {
    load_blocks<kDim, kDim, kRingStages>(params, memory, kValues, work, ring);
  }
}

template <int kDim, int kKeyDim>
__device__ __forceinline__ void load_plane(const PrefillParams& params,
                                           const PrefillMemory<kDim, kKeyDim>& memory,
                                           Plane plane) {
  const PrefillSchedule schedule(params);
  RingCursor ring;
  wait_for_predecessor();
  for (int round = 0; schedule.has_round(round); ++round) {
    load_plane_blocks<kDim, kKeyDim, kStages>(params, memory, plane, schedule.work(round), ring);
  }
}

/// One warp starts to copy the tile's 32 queries from `first` on.
template <typename T, int kDim, int kKeyDim>
__device__ __forceinline__ void copy_queries(const PrefillParams& params,
                                             const PrefillMemory<kDim, kKeyDim>& memory,
                                             const PrefillWork& work, int first) {
  // Spare rows repeat the first.
  const int own = first + threadIdx.x % kWarpSize;
  gather_queries<kKeyDim, 2>(memory.buffer(kQueries, 0), first,
                             work.query_head<T, kKeyDim>(params, work.has_query(own) ? own : 0),
                             [] {});
}

template <typename T, int kDim, int kKeyDim>
__device__ __forceinline__ void load_queries(const PrefillParams& params,
                                             const PrefillMemory<kDim, kKeyDim>& memory,
                                             int group) {
  const PrefillSchedule schedule(params);
  wait_for_predecessor();
  for (int round = 0; schedule.has_round(round); ++round) {
    const PrefillWork work = schedule.work(round);
    wait_for_phase(memory.empty(kQueries, group), (round & 1) ^ 1);
    if (threadIdx.x % kWarpSize == 0) memory.work(group, round) = work;
#pragma unroll 1
    for (int first = 0; first < kGroupQueries; first += kWarpSize) {
      copy_queries<T>(params, memory, work, group * kGroupQueries + first);
    }
    commit_copies();
    wait_for_copies<0>();
    arrive(memory.full(kQueries, group));
  }
}

/// One warp's quarter of the queries, keys and values, for an FP8 cache.
template <typename T, int kDim>
class CodeLoader {
  using Codes = HeadLayout<kDim, true>;
  static constexpr int kBlockKeys = kBlockKeysOf<kDim>;
  static constexpr int kOwnKeys = kBlockKeys / kLoaderWarps;
  static constexpr int kOwnTiles = kOwnKeys / kKeyTile;
  static constexpr int kTileBytes = kKeyTile * Codes::kTokenBytes;
  static_assert(kPrefillQueries == kLoaderWarps * kWarpSize, "a warp copies 32 queries");

 public:
  __device__ CodeLoader(const PrefillParams& params, const PrefillMemory<kDim>& memory, int loader)
      : params_(params), args_(params.args), memory_(memory), loader_(loader) {}

  __device__ __forceinline__ void run() {
    const PrefillSchedule schedule(params_);
    wait_for_predecessor();
    if (!schedule.has_round(0)) return;
    PrefillWork work = schedule.work(0);
    int key = last_block<kDim>(work.tile);
    look_up(work, key);
    for (const Plane plane : {kKeys, kValues}) fetch(plane, work, key);
    for (int round = 0; schedule.has_round(round); ++round) {
      fetch_queries(work, round);
      // The copies run one block ahead, so a round ends with those of the next.
      for (bool is_last = false; !is_last;) {
        is_last = key == first_block<kDim>(work.tile);
        const bool has_next = !is_last || schedule.has_round(round + 1);
        if (is_last && has_next) work = schedule.work(round + 1);
        key = is_last ? last_block<kDim>(work.tile) : key - kBlockKeys;
        look_up(work, key);
#pragma unroll 1
        for (int plane = kKeys; plane <= kValues; ++plane) {
          widen(static_cast<Plane>(plane));
          if (has_next) fetch(static_cast<Plane>(plane), work, key);
        }
        ring_.advance(kStages);
      }
    }
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  __device__ int tile_key(int block, int tile) const {
    return block + loader_ * kOwnKeys + tile * kKeyTile;
  }

  __device__ __forceinline__ void look_up(const PrefillWork& work, int block) {
    const int key = min(tile_key(block, lane() % kOwnTiles), work.tile.end_key - 1);
    page_ = args_.step.pages[work.tile.first_page + page_index(args_.shape, key)];
  }

  __device__ __forceinline__ void fetch(Plane plane, const PrefillWork& work, int block) const {
    const auto* source =
        static_cast<const std::byte*>(plane == kKeys ? args_.cache.keys : args_.cache.values);
    const SharedAddress full = memory_.codes_full(plane, loader_);
    int pages[kOwnTiles];
#pragma unroll
    for (int tile = 0; tile < kOwnTiles; ++tile) pages[tile] = __shfl_sync(kAllLanes, page_, tile);
    if (elect_one()) {
      int bytes = 0;
#pragma unroll
      for (int tile = 0; tile < kOwnTiles; ++tile) {
        const int key = tile_key(block, tile);
        if (key >= work.tile.end_key) break;
        bulk_copy(memory_.codes(plane, loader_) + bytes,
                  source + Codes::locate(args_.shape, pages[tile], work.kv_head, key), kTileBytes,
                  full, evict_normal_policy());
        bytes += kTileBytes;
      }
      arrive_and_expect(full, bytes);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void fetch_queries(const PrefillWork& work, int round) const {
    const int first = loader_ * kWarpSize;
    const int group = first / kGroupQueries;
    wait_for_phase(memory_.empty(kQueries, group), (round & 1) ^ 1);
    if (first + lane() == group * kGroupQueries) memory_.work(group, round) = work;
    copy_queries<T>(params_, memory_, work, first);
    expect_copies(memory_.full(kQueries, group));
    arrive(memory_.full(kQueries, group));
  }

  /// Tiles that were not copied are widened too, so that all values are finite.
  __device__ __forceinline__ void widen(Plane plane) const {
    static_assert(kStages == 2, "the stage is also the parity of the codes' barrier");
    wait_for_phase(memory_.codes_full(plane, loader_), ring_.stage);
#pragma unroll
    for (int tile = 0; tile < kOwnTiles; ++tile) {
      const TileCodes<kDim> codes(memory_.codes(plane, loader_) + tile * kTileBytes);
      if (tile == 0) wait_for_phase(memory_.empty(plane, ring_.stage), ring_.parity ^ 1);
      codes.template store_widened<T>(
          memory_.buffer(plane, ring_.stage) + tile_key(0, tile) * HeadLayout<kDim>::kTokenBytes,
          plane == kKeys);
    }
    fence_async_proxy();
    __syncwarp();
    if (lane() == 0) arrive(memory_.full(plane, ring_.stage));
  }

  const PrefillParams& params_;
  const AttentionArgs& args_;
  const PrefillMemory<kDim>& memory_;
  int loader_;
  RingCursor ring_;
  /// In lane i, that of the warp's tile i in the next block.
  int page_ = 0;
};

}  // namespace sailfin::cuda::prefill
