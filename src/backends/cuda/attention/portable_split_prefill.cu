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

using Codes = HeadLayout<kSplitHead, true>;

constexpr int kTileBytes = kKeyTile * Layout::kTokenBytes;
constexpr int kExchangeOffset = 4 * kTileBytes;
constexpr int kCodesOffset = kExchangeOffset + exchange_bytes(kKeyTile);
constexpr int kCodesBytes = kKeyTile * Codes::kTokenBytes;

/// The block's stages, each of which has a tile's keys and then its values.
template <typename T, bool kIsFp8>
class TileStages {
  using Stored = HeadLayout<kSplitHead, kIsFp8>;
  /// A thread copies one vector of each such run.
  static constexpr int kRunBytes = kWarpThreads * sizeof(uint4);

 public:
  __device__ TileStages(const AttentionArgs& args, const PrefillWork& work, SharedAddress memory)
      : args_(args), work_(work), memory_(memory) {}

  __device__ SharedAddress stage(int key) const {
    return memory_ + (key / kKeyTile & 1) * 2 * kTileBytes;
  }

  __device__ __forceinline__ void fetch(int key) const {
    const PrefillTile& tile = work_.tile;
    const int real = min(tile.end_key, tile.context_length) - key;
    const int page = args_.step.pages[tile.first_page + page_index(args_.shape, key)];
    const int own = threadIdx.x * sizeof(uint4);
    const std::int64_t offset = Stored::locate(args_.shape, page, work_.kv_head, key) + own;
    const SharedAddress target = (kIsFp8 ? memory_ + kCodesOffset : stage(key)) + own;
    constexpr int kBytes = kKeyTile * Stored::kTokenBytes;
#pragma unroll
    for (int first = 0; first < kBytes; first += kRunBytes) {
      const bool is_real = Stored::token_at(own + first) < real;
      copy_async(target + first, static_cast<const std::byte*>(args_.cache.keys) + offset + first,
                 is_real);
      copy_async(target + kBytes + first,
                 static_cast<const std::byte*>(args_.cache.values) + offset + first, is_real);
    }
    commit_copies();
  }

  /// Waits for the tile that was fetched last. The other stage is free after it.
  __device__ __forceinline__ void take(int key) const {
    wait_for_copies<0>();
    if constexpr (kIsFp8) widen(key);
    __syncthreads();
  }

 private:
  /// A vector of codes and the two that it widens to have the same place in their octets' halves.
  __device__ __forceinline__ void widen(int key) const {
    static_assert(kRunBytes == Codes::kOctetBytes, "a run is an octet of codes");
    const int own = threadIdx.x * sizeof(uint4);
#pragma unroll 1
    for (int octet = 0; octet < 2 * kCodesBytes / kRunBytes; ++octet) {
      const uint4 codes = load_shared(memory_ + kCodesOffset + octet * kRunBytes + own);
      const bool is_nan = octet < kCodesBytes / kRunBytes && codes.x == kFaultyCodes;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_shared(
            stage(key) + (2 * octet + half) * kRunBytes + own,
            {is_nan ? kFaultyCodes : widen_codes<T>(codes.x, half), widen_codes<T>(codes.y, half),
             widen_codes<T>(codes.z, half), widen_codes<T>(codes.w, half)});
      }
    }
  }

  const AttentionArgs& args_;
  const PrefillWork& work_;
  SharedAddress memory_;
};

template <typename T, bool kIsFp8>
__device__ __forceinline__ void attend_pass(const PrefillParams& params, const PrefillWork& work,
                                            int first, SharedAddress memory) {
  const AttentionArgs& args = params.args;
  const WarpPlace place(threadIdx.x / kWarpSize);
  const TileStages<T, kIsFp8> stages(args, work, memory);
  const int start = work.tile.first_key & -kKeyTile;
  stages.fetch(start);
  WarpAttention<T, kSplitHead, kIsFp8, kOwnDims> attention(args.cache);
  const int own = place.own_query(first);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = own + 8 * half;
    attention.load_query(half,
                         work.has_query(query)
                             ? work.query_head<T, kSplitHead>(params, query) + place.first_dim()
                             : nullptr);
  }
#pragma unroll
  for (auto& step : attention.queries) CacheScaling<T, kIsFp8>::lift_queries(step);
  const VisibleKeys visible = work.visible_keys(args.shape.window, own);
  const bool has_queries = work.has_query(first + 16 * place.pair);

#pragma unroll 1
  for (int key = start; key < work.tile.end_key; key += kKeyTile) {
    stages.take(key);
    if (key + kKeyTile < work.tile.end_key) stages.fetch(key + kKeyTile);
    if (!has_queries) continue;
    const SharedAddress keys = stages.stage(key) + place.first_byte();
    attention.template attend<1>(keys, keys + kTileBytes, key, true, visible, [&](auto& scores) {
      add_partner_scores(place, memory + kExchangeOffset, scores);
    });
  }
  __syncthreads();
  finish_pass(params, work, place, first, attention.softmax, attention.output);
}

template <typename T, bool kIsFp8>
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
    for_each_pass(work, [&](int first) {
      attend_pass<T, kIsFp8>(params, work, first, shared_address(split_stages));
    });
  }
}

}  // namespace
}  // namespace split

void launch_portable_split_prefill(const Queue& queue, const PrefillParams& params) {
  if (params.args.step.rows == 0) return;
  const unsigned blocks = queue.gpu.multiprocessors;
  const bool is_fp8 = params.args.cache.type == DType::kFloat8;
  const unsigned bytes = split::kCodesOffset + (is_fp8 ? 2 * split::kCodesBytes : 0);
  with_element(params.args.qkv.type, [&]<typename T>() {
    launch(
        queue,
        is_fp8 ? split::portable_split_prefill<T, true> : split::portable_split_prefill<T, false>,
        {blocks, split::kWarpThreads, bytes}, params);
  });
}

}  // namespace sailfin::cuda
