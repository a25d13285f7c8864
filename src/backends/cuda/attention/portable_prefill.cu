// Flash attention over the paged cache on mma.sync, for GPUs without wgmma. Eight warps take 16
// queries each, and share blocks of 64 keys, or 32 of wide heads, through two stages of shared
// memory. FP8 codes land behind the stages, and the warp that copied a tile widens it into its
// stage.
//
// Deterministic attention uses it on every GPU, segment by segment (plans/segment_plan.h).
// So do the rows of whole spans, which are few, and which the other kernels take for causal.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/prefill_work.cuh"
#include "backends/cuda/attention/segment_sums.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kWarps = kPrefillQueries / 16;
/// A warp copies at most one tile of keys or of values.
template <int kDim>
constexpr int kBlockTiles = halved_if_wide(kWarps / 2, kDim);

template <int kDim, bool kIsFp8 = false>
constexpr int kPlaneBytes = kBlockTiles<kDim> * kKeyTile * HeadLayout<kDim, kIsFp8>::kTokenBytes;
template <int kDim>
constexpr int kStagesBytes = 4 * kPlaneBytes<kDim>;

template <typename T, int kDim, bool kIsFp8, bool kHasSegments>
__device__ __forceinline__ void attend_tile(const PrefillParams& params, const PrefillWork& work,
                                            SharedAddress stages) {
  using Layout = HeadLayout<kDim, kIsFp8>;
  constexpr int kTiles = kBlockTiles<kDim>;
  constexpr int kBlockKeys = kTiles * kKeyTile;
  static_assert(kShortestSegment % kBlockKeys == 0 && kPrefillKeys % kBlockKeys == 0,
                "segments and pieces end where blocks do");
  const AttentionArgs& args = params.args;
  const PrefillTile& tile = work.tile;
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const auto keys_at = [&](int first_key) {
    return stages + first_key / kBlockKeys % 2 * 2 * kPlaneBytes<kDim>;
  };
  const auto own_tile = [&](int first_key) {
    return keys_at(first_key) + warp * (kPlaneBytes<kDim> / kTiles);
  };
  const SharedAddress own_codes =
      stages + kStagesBytes<kDim> + warp * (kPlaneBytes<kDim, true> / kTiles);
  const bool has_tile = 2 * kTiles == kWarps || warp < 2 * kTiles;
  const auto fetch = [&](int first_key) {
    if (!has_tile) return;
    const int key = first_key + warp % kTiles * kKeyTile;
    const int real = tokens_to_copy(key, tile.first_key, min(tile.end_key, tile.context_length));
    const int page = real > 0 ? args.step.pages[tile.first_page + page_index(args.shape, key)] : 0;
    copy_key_tile<Layout>(kIsFp8 ? own_codes : own_tile(first_key),
                          warp < kTiles ? args.cache.keys : args.cache.values,
                          Layout::locate(args.shape, page, work.kv_head, key), real);
    commit_copies();
  };

  const int start = tile.first_key & -kBlockKeys;
  fetch(start);
  WarpAttention<T, kDim, kIsFp8> attention(args.cache);
  const int own = 16 * warp + lane / 4;
  for (int half = 0; half < 2; ++half) {
    const int query = own + 8 * half;
    attention.load_query(half,
                         work.has_query(query) ? work.query_head<T, kDim>(params, query) : nullptr);
  }
#pragma unroll
  for (auto& step : attention.queries) CacheScaling<T, kIsFp8>::lift_queries(step);
  VisibleKeys visible = work.visible_keys(args.shape.window, own);
  if (params.takes_whole_spans) visible.end[0] = visible.end[1] = tile.context_length;
  const int first_position = work.position(16 * warp);
  const int last_position = work.position(16 * warp + 15);
  const int first_common = first_visible_key(args.shape.window, last_position);
  SegmentSums<T, kDim, kIsFp8> sums;

  for (int key = start; key < tile.end_key; key += kBlockKeys) {
    wait_for_copies<0>();
    if constexpr (kIsFp8) {
      __syncwarp();
      if (has_tile)
        TileCodes<kDim>(own_codes).template store_widened<T>(own_tile(key), warp < kTiles);
    }
    __syncthreads();
    if (key + kBlockKeys < tile.end_key) fetch(key + kBlockKeys);
    if ((key > last_position && !params.takes_whole_spans) || !work.has_query(16 * warp)) continue;
    const bool needs_mask = key < first_common || key + kBlockKeys > first_position + 1;
    constexpr int kTilesAtOnce = kHasSegments ? kSoftmaxTiles : kTiles;
#pragma unroll
    for (int first = 0; first < kTiles; first += kTilesAtOnce) {
      const SharedAddress keys = keys_at(key) + first * attention.kTileBytes;
      attention.template attend<kTilesAtOnce>(keys, keys + kPlaneBytes<kDim>,
                                              key + first * kKeyTile, needs_mask, visible);
    }
    if (kHasSegments && (key + kBlockKeys == segment_end(key) || key + kBlockKeys > last_position))
      sums.end_segment(attention);
  }
  __syncthreads();

  if constexpr (kHasSegments) {
    sums.normalize(args, attention.output, [&](int half) { return work.head_of(own + 8 * half); });
  } else if (tile.partial != kWholeTile) {
    return work.store_partials(params, own, attention.softmax, attention.output);
  } else {
    work.take_sinks(args, own, attention.softmax, attention.output);
    work.store_log_sums(params, own, attention.softmax);
    attention.softmax.normalize(args.cache, attention.output);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = own + 8 * half;
    if (!work.has_query(query)) continue;
    store_half(attention.output, half, work.output_head<T, kDim>(args, query));
  }
}

/// A block has one span's tile for one KV head.
__device__ __forceinline__ PrefillWork whole_span_work(const AttentionArgs& args) {
  const SequenceSpan& span = args.whole.spans[blockIdx.y];
  const int group = group_size(args.shape);
  const int first_query = static_cast<int>(blockIdx.x) / args.shape.kv_heads * kPrefillQueries;
  PrefillTile tile = {};
  tile.first_row = span.first_row;
  tile.rows = span.query_count;
  tile.context_length = tile.end_key = span.context_length;
  tile.first_page = span.first_page;
  tile.first_query = first_query;
  tile.first_key = first_visible_key(args.shape.window,
                                     span.context_length - span.query_count + first_query / group);
  tile.partial = kWholeTile;
  return {tile, static_cast<int>(blockIdx.x) % args.shape.kv_heads, group};
}

template <typename T, int kDim, bool kIsFp8, bool kHasSegments>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    portable_prefill(const __grid_constant__ PrefillParams params) {
  extern __shared__ __align__(128) std::byte stages[];
  wait_for_predecessor();
  const PrefillSchedule schedule(params);
  const bool is_whole = !kHasSegments && params.takes_whole_spans;
  for (int round = 0; is_whole ? round == 0 : schedule.has_round(round); ++round) {
    const PrefillWork work = is_whole ? whole_span_work(params.args) : schedule.work(round);
    if (is_whole && !work.has_query(0)) return;
    attend_tile<T, kDim, kIsFp8, kHasSegments>(params, work, shared_address(stages));
  }
}

void launch_tiles(const Queue& queue, const PrefillParams& params, Grid grid, bool has_segments) {
  with_head(params.args, [&]<typename T, int kDim, bool kIsFp8>() {
    grid.threads = kWarps * kWarpSize;
    grid.shared_bytes = kStagesBytes<kDim> + (kIsFp8 ? 2 * kPlaneBytes<kDim, true> : 0);
    const auto kernel = has_segments ? portable_prefill<T, kDim, kIsFp8, true>
                                     : portable_prefill<T, kDim, kIsFp8, false>;
    launch(queue, kernel, grid, params);
  });
}

}  // namespace

void launch_portable_prefill(const Queue& queue, const PrefillParams& params) {
  launch_tiles(queue, params, {.blocks = static_cast<unsigned>(queue.gpu.multiprocessors)},
               queue.tuning->is_deterministic());
}

// A row's keys come in the same blocks wherever its span starts, so this is deterministic too.
void launch_whole_spans(const Queue& queue, const AttentionArgs& args) {
  const int tiles = ceil_div(args.whole.most_rows * group_size(args.shape), kPrefillQueries);
  launch_tiles(queue, {.args = args, .takes_whole_spans = true},
               {.blocks = static_cast<unsigned>(tiles * args.shape.kv_heads),
                .layers = static_cast<unsigned>(args.whole.count)},
               /*has_segments=*/false);
}

}  // namespace sailfin::cuda
