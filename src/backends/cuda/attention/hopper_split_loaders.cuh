#pragma once

// The shared memory of hopper_split_prefill.cu, and the warps that fill it from an FP8 latent
// cache.

#include "backends/cuda/attention/hopper_prefill_loaders.cuh"
#include "backends/cuda/attention/split_head.cuh"

namespace sailfin::cuda::split {

using prefill::kKeys;
using prefill::kLoaderWarps;
using prefill::kValues;
using prefill::Plane;

inline constexpr int kBlockKeys = prefill::kBlockKeysOf<kSplitHead>;

/// Keys, values and queries have the cache's layout.
template <bool kIsLatent, bool kIsFp8>
struct SplitMemory {
  static_assert(kIsLatent || !kIsFp8, "only a latent's codes have room");
  static constexpr bool kHasLatents = kIsLatent;
  static constexpr bool kHasCodes = kIsFp8;
  static constexpr int kStages = kIsLatent ? (kIsFp8 ? 4 : 5) : 3;
  static constexpr int kCodeStages = kIsFp8 ? 3 : 0;
  static constexpr int kKeyDim = kIsLatent ? kLatentRope : kSplitHead;
  static constexpr int kKeysBytes = kBlockKeys * HeadLayout<kKeyDim>::kTokenBytes;
  static constexpr int kValuesBytes = kBlockKeys * Layout::kTokenBytes;
  static constexpr int kQueriesOffset = kStages * (kKeysBytes + kValuesBytes);
  static constexpr int kPartBytes = kPassQueries * Rope::kTokenBytes;
  static constexpr int kHandOffset = kQueriesOffset + (kIsLatent ? 2 : 1) * kPartBytes;
  /// Of a vector for each thread: corrections, the softmax's results of either of two passes, a
  /// block's first step of weights, and the second step of either of two blocks.
  static constexpr int kHandLines = 6;
  static constexpr int kCodesOffset =
      kHandOffset + kHandLines * kWarpgroupSize * int{sizeof(uint4)};
  /// One octet of latents, and then of RoPE keys.
  static constexpr int kCodesBytes = Codes::kOctetBytes + RopeCodes::kOctetBytes;
  static constexpr int kBarriersOffset = kCodesOffset + kCodeStages * kLoaderWarps * kCodesBytes;
  static constexpr int kCodeBarriersOffset = kBarriersOffset + 2 * 2 * kStages * kBarrierSize;
  static constexpr int kBytes = kCodeBarriersOffset + kCodeStages * kLoaderWarps * kBarrierSize;
  static_assert(kBytes <= kMaxSharedBytes, "it must fit a multiprocessor");

  __device__ SharedAddress buffer(Plane plane, int stage) const {
    return start +
           (plane == kKeys ? stage * kKeysBytes : kStages * kKeysBytes + stage * kValuesBytes);
  }
  /// The queries' last dims, for which registers do not suffice, and then their RoPE dims.
  __device__ SharedAddress queries(int part) const {
    return start + kQueriesOffset + part * kPartBytes;
  }
  // This thread's parts of what is handed over.
  __device__ SharedAddress line(int index) const {
    return start + kHandOffset + (index * kWarpgroupSize + threadIdx.x % kWarpgroupSize) * 16;
  }
  __device__ float2* corrections() const {
    return static_cast<float2*>(__cvta_shared_to_generic(line(0)));
  }
  __device__ SharedAddress results(int pass) const { return line(1 + (pass & 1)); }
  __device__ SharedAddress weights(const RingCursor& ring, int step) const {
    return line(3 + step + step * ((ring.stage + ring.parity * kStages) & 1));
  }
  __device__ SharedAddress full(Plane plane, int stage) const {
    return start + kBarriersOffset + (plane * kStages + stage) * 2 * kBarrierSize;
  }
  __device__ SharedAddress empty(Plane plane, int stage) const {
    return full(plane, stage) + kBarrierSize;
  }
  __device__ void release(Plane plane, int stage) const {
    if (threadIdx.x % kWarpSize == 0) arrive(empty(plane, stage));
  }
  __device__ SharedAddress codes(int stage, int loader) const {
    return start + kCodesOffset + (stage * kLoaderWarps + loader) * kCodesBytes;
  }
  __device__ SharedAddress codes_full(int stage, int loader) const {
    return start + kCodeBarriersOffset + (stage * kLoaderWarps + loader) * kBarrierSize;
  }

  SharedAddress start;
};

/// For a warp: starts to bring the first blocks that a tile reads of a latent cache into L2. That
/// is sound even if a kernel has yet to write them.
template <bool kIsFp8>
__device__ __forceinline__ void prefetch_latents(const PrefillParams& params,
                                                 const PrefillTile& tile) {
  const AttentionArgs& args = params.args;
  const int lane = threadIdx.x % kWarpSize;
  const int key = ((tile.end_key - 1) & -kKeyTile) - lane * kKeyTile;
  if (key < tile.first_key || lane * kKeyTile >= params.early_blocks * kBlockKeys) return;
  const int page = args.step.pages[tile.first_page + page_index(args.shape, key)];
  const auto prefetch = [&]<typename Stored>(const void* plane, Stored) {
    prefetch_to_l2(static_cast<const std::byte*>(plane) + Stored::locate(args.shape, page, 0, key),
                   kKeyTile * Stored::kTokenBytes);
  };
  prefetch(args.cache.keys, HeadLayout<kLatentRope, kIsFp8>());
  prefetch(args.cache.values, HeadLayout<kSplitHead, kIsFp8>());
}

/// One warp's octet of each block. It copies the codes to a ring of its own, and widens them from
/// there into the stages.
template <typename T, typename Memory>
class LatentCodeLoader {
  static_assert(kBlockKeys == kLoaderWarps * Layout::kAtomTokens, "a warp takes one octet");

 public:
  __device__ LatentCodeLoader(const AttentionArgs& args, const Memory& memory, int loader)
      : args_(args), memory_(memory), loader_(loader) {}

  __device__ __forceinline__ void load(const PrefillTile& tile, RingCursor& ring) {
    constexpr int kLead = Memory::kCodeStages * kBlockKeys;
    const int last = prefill::last_block<kSplitHead>(tile);
    const int end = prefill::first_block<kSplitHead>(tile);
#pragma unroll 1
    for (int key = last; key + kLead >= end; key -= kBlockKeys) {
      if (key + kLead <= last) widen(ring);
      if (key >= end) fetch(tile, key);
    }
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }

  /// Past the tile's keys there may be no page, so the last octet stands in.
  __device__ __forceinline__ void fetch(const PrefillTile& tile, int block) {
    const int key =
        min(block + loader_ * Layout::kAtomTokens, tile.end_key - 1) & -Layout::kAtomTokens;
    const int page = args_.step.pages[tile.first_page + page_index(args_.shape, key)];
    const SharedAddress codes = memory_.codes(fetched_.stage, loader_);
    const SharedAddress full = memory_.codes_full(fetched_.stage, loader_);
    if (elect_one()) {
      arrive_and_expect(full, Memory::kCodesBytes);
      bulk_copy(codes,
                static_cast<const std::byte*>(args_.cache.values) +
                    Codes::locate(args_.shape, page, 0, key),
                Codes::kOctetBytes, full, evict_normal_policy());
      bulk_copy(codes + Codes::kOctetBytes,
                static_cast<const std::byte*>(args_.cache.keys) +
                    RopeCodes::locate(args_.shape, page, 0, key),
                RopeCodes::kOctetBytes, full, evict_normal_policy());
    }
    __syncwarp();
    fetched_.advance(Memory::kCodeStages);
  }

  __device__ __forceinline__ void widen(RingCursor& ring) {
    const SharedAddress codes = memory_.codes(taken_.stage, loader_);
    wait_for_phase(memory_.codes_full(taken_.stage, loader_), taken_.parity);
    taken_.advance(Memory::kCodeStages);
    wait_for_phase(memory_.empty(kKeys, ring.stage), ring.parity ^ 1);
    widen_rope_vector<T>(codes + Codes::kOctetBytes,
                         memory_.buffer(kKeys, ring.stage) + loader_ * Rope::kOctetBytes, lane());
    const SharedAddress latents =
        memory_.buffer(kValues, ring.stage) + loader_ * Layout::kOctetBytes;
    wait_for_phase(memory_.empty(kValues, ring.stage), ring.parity ^ 1);
    constexpr int kRunBytes = kWarpSize * sizeof(uint4);
    constexpr int kAtOnce = 2;
#pragma unroll 1
    for (int own = lane() * sizeof(uint4); own < Codes::kOctetBytes; own += kAtOnce * kRunBytes) {
      uint4 vectors[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) vectors[i] = load_shared(codes + own + i * kRunBytes);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        store_widened_halves<T>(vectors[i], latents + own + i * kRunBytes, false);
      }
    }
    fence_async_proxy();
    __syncwarp();
    if (lane() <= kValues) arrive(memory_.full(static_cast<Plane>(lane()), ring.stage));
    ring.advance(Memory::kStages);
  }

  const AttentionArgs& args_;
  const Memory& memory_;
  int loader_;
  RingCursor fetched_;
  RingCursor taken_;
};

}  // namespace sailfin::cuda::split
