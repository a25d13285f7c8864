// Prefills of split heads (split_head.cuh) on mma.sync, with the queries in registers. All warps
// copy one tile of keys and values at a time, through two stages of shared memory. FP8 codes land
// behind the stages, and the thread that copied a vector widens it into its stage.
//
// A tile that a query does not see changes none of its bits. So if no keys are cut, a row's result
// depends on no other row, and deterministic attention uses this kernel for decodes too.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/split_head.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace split {
namespace {

constexpr int kTileBytes = kKeyTile * Layout::kTokenBytes;
constexpr int kExchangeOffset = 4 * kTileBytes;
constexpr int kCodesOffset = kExchangeOffset + exchange_bytes(kKeyTile);
constexpr int kCodesBytes = kKeyTile * Codes::kTokenBytes;

/// The block's stages, each of which has room for a tile's keys and then its values.
template <typename T, bool kIsFp8, bool kIsLatent>
class TileStages {
  /// A thread copies one vector of each such run.
  static constexpr int kRunBytes = kWarpThreads * sizeof(uint4);

 public:
  __device__ TileStages(const AttentionArgs& args, const PrefillWork& work, SharedAddress memory)
      : args_(args), work_(work), memory_(memory) {}

  __device__ SharedAddress stage(int key) const {
    return memory_ + (key / kKeyTile & 1) * 2 * kTileBytes;
  }

  __device__ __forceinline__ void fetch(int key) const {
    const int page = args_.step.pages[work_.tile.first_page + page_index(args_.shape, key)];
    const SharedAddress target = kIsFp8 ? memory_ + kCodesOffset : stage(key);
    fetch_plane<kIsLatent ? kLatentRope : kSplitHead>(args_.cache.keys, page, key, target);
    fetch_plane<kSplitHead>(args_.cache.values, page, key,
                            target + (kIsFp8 ? kCodesBytes : kTileBytes));
    commit_copies();
  }

  /// Waits for the tile that was fetched last. The other stage is free after it.
  __device__ __forceinline__ void take(int key) const {
    wait_for_copies<0>();
    if constexpr (kIsFp8) widen(key);
    __syncthreads();
  }

 private:
  template <int kDim>
  __device__ __forceinline__ void fetch_plane(const void* plane, int page, int key,
                                              SharedAddress target) const {
    using Stored = HeadLayout<kDim, kIsFp8>;
    constexpr int kBytes = kKeyTile * Stored::kTokenBytes;
    const int real = min(work_.tile.end_key, work_.tile.context_length) - key;
    const int own = threadIdx.x * sizeof(uint4);
    if (kBytes < kRunBytes && own >= kBytes) return;
    const std::byte* source = static_cast<const std::byte*>(plane) +
                              Stored::locate(args_.shape, page, work_.kv_head, key) + own;
#pragma unroll
    for (int first = 0; first < kBytes; first += kRunBytes) {
      copy_async(target + own + first, source + first, Stored::token_at(own + first) < real);
    }
  }

  __device__ __forceinline__ void widen(int key) const {
    static_assert(kRunBytes == Codes::kOctetBytes, "a run is an octet of codes");
    constexpr int kOctets = kCodesBytes / kRunBytes;
    const int own = threadIdx.x * sizeof(uint4);
    // A warp has copied a whole octet of RoPE keys.
    if (const int octet = threadIdx.x / kWarpSize; kIsLatent && octet < kOctets) {
      __syncwarp();
      widen_rope_vector<T>(memory_ + kCodesOffset + octet * RopeCodes::kOctetBytes,
                           stage(key) + octet * Rope::kOctetBytes, threadIdx.x % kWarpSize);
    }
#pragma unroll 1
    for (int octet = kIsLatent ? kOctets : 0; octet < 2 * kOctets; ++octet) {
      store_widened_halves<T>(load_shared(memory_ + kCodesOffset + octet * kRunBytes + own),
                              stage(key) + octet * Layout::kOctetBytes + own, octet < kOctets);
    }
  }

  const AttentionArgs& args_;
  const PrefillWork& work_;
  SharedAddress memory_;
};

template <typename T, bool kIsFp8, bool kIsLatent>
__device__ __forceinline__ void attend_pass(const PrefillParams& params, const PrefillWork& work,
                                            int first, SharedAddress memory) {
  const AttentionArgs& args = params.args;
  const WarpPlace place(threadIdx.x / kWarpSize);
  const TileStages<T, kIsFp8, kIsLatent> stages(args, work, memory);
  const int start = work.tile.first_key & -kKeyTile;
  stages.fetch(start);
  WarpAttention<T, kSplitHead, kIsFp8, kOwnDims> attention(args.cache);
  std::uint32_t rope_queries[kOwnRopeSteps][4] = {};
  const int own = place.own_query(first);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const OwnQuery<T> query(params, work, place, own + 8 * half);
    attention.load_query(half, query.head);
    if constexpr (kIsLatent) load_query_operands(query.rope, half, rope_queries);
  }
#pragma unroll
  for (auto& step : attention.queries) CacheScaling<T, kIsFp8>::lift_queries(step);
#pragma unroll
  for (auto& step : rope_queries) CacheScaling<T, kIsFp8>::lift_queries(step);
  const VisibleKeys visible = work.visible_keys(kIsLatent ? 0 : args.shape.window, own);
  const bool has_queries = work.has_query(first + 16 * place.pair);

#pragma unroll 1
  for (int key = start; key < work.tile.end_key; key += kKeyTile) {
    stages.take(key);
    if (key + kKeyTile < work.tile.end_key) stages.fetch(key + kKeyTile);
    if (!has_queries) continue;
    const SharedAddress keys = stages.stage(key) + place.first_byte();
    const SharedAddress values = keys + kTileBytes;
    attention.template attend<1>(kIsLatent ? values : keys, values, key, true, visible,
                                 [&](auto& scores) {
                                   if constexpr (kIsLatent) {
                                     add_scores<T, Rope>(rope_queries, stages.stage(key),
                                                         place.side * kOwnRopeSteps, scores);
                                   }
                                   add_partner_scores(place, memory + kExchangeOffset, scores);
                                 });
  }
  __syncthreads();
  finish_pass(params, work, place, first, attention.softmax, attention.output);
}

template <typename T, bool kIsFp8, bool kIsLatent>
__global__ void __launch_bounds__(kWarpThreads, 1)
    portable_split_prefill(const __grid_constant__ PrefillParams params) {
  extern __shared__ __align__(128) std::byte split_stages[];
  // In shared memory it takes none of the registers, which the queries and sums nearly fill.
  __shared__ __align__(alignof(PrefillWork)) std::byte work_bytes[sizeof(PrefillWork)];
  PrefillWork& work = *reinterpret_cast<PrefillWork*>(work_bytes);
  wait_for_predecessor();
  const PrefillSchedule schedule(params);
  for (int round = 0; schedule.has_round(round); ++round) {
    __syncthreads();
    if (threadIdx.x == 0) work = schedule.work(round);
    __syncthreads();
    for_each_pass<kIsLatent>(work, [&](int first) {
      attend_pass<T, kIsFp8, kIsLatent>(params, work, first, shared_address(split_stages));
    });
  }
}

}  // namespace
}  // namespace split

void launch_portable_split_prefill(const Queue& queue, const PrefillParams& params) {
  if (params.args.step.rows == 0) return;
  const unsigned blocks = queue.gpu.multiprocessors;
  with_head<kSplitHead>(params.args, [&]<typename T, int, bool kIsFp8>() {
    constexpr unsigned kBytes = split::kCodesOffset + (kIsFp8 ? 2 * split::kCodesBytes : 0);
    launch(queue,
           params.args.shape.is_latent() ? split::portable_split_prefill<T, kIsFp8, true>
                                         : split::portable_split_prefill<T, kIsFp8, false>,
           {blocks, split::kWarpThreads, kBytes}, params);
  });
}

}  // namespace sailfin::cuda
