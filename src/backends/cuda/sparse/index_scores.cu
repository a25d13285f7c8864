// The indexer's scores, on mma.sync: for each row, index head and block, the largest product of the
// index query with a visible index key.
//
// Prefill is bound by arithmetic. A thread block takes 256 queries, 32 in each warp's registers,
// and a share of their keys, which it streams through shared memory.
//
// Decode is bound by reading the keys. All sequences' blocks lie end to end, and each warp streams
// an equal share through stages of its own. Both give a row the same scores.

#include <algorithm>

#include "backends/cuda/attention/warp_attention.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sparse/sparse.h"
#include "backends/cuda/sparse/sparse_lists.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kResidentBlocks = 2;
constexpr int kStages = 3;
/// Each warp copies one tile of a stage.
constexpr int kStageKeys = kWarps * kKeyTile;
/// Fewer keys would not pay for loading the queries.
constexpr int kLeastShare = 8 * kStageKeys;
/// Enough thread blocks for each multiprocessor that the last ones hardly matter.
constexpr int kWaves = 32;
static_assert(kScoredQueries == 32 * kWarps, "a warp has two operands of 16 queries");
static_assert(kStageKeys % kLargestSparseBlock == 0, "shares end where blocks do");

template <int kDim>
constexpr int kTileBytes = kKeyTile * HeadLayout<kDim>::kTokenBytes;
template <int kDim>
constexpr int kStageBytes = kWarps * kTileBytes<kDim>;

template <typename T, int kDim>
__device__ __forceinline__ const T* index_query(const SelectBlocksArgs& args, int row, int head) {
  const int first_head = args.shape.query_heads + 2 * args.shape.kv_heads;
  return static_cast<const T*>(args.qkv.data) + row * args.qkv.columns + (first_head + head) * kDim;
}

/// One warp starts to copy the tile at `key`, unless that is `end` or later, as a group of copies.
template <int kDim>
__device__ __forceinline__ void fetch_tile(const SelectBlocksArgs& args, const RowRun& run, int key,
                                           int end, SharedAddress target) {
  using Layout = HeadLayout<kDim>;
  if (key < end) {
    const int page = args.step.pages[run.first_page + page_index(args.shape, key)];
    copy_key_tile<Layout>(target, args.cache.index_keys,
                          Layout::locate_index(args.shape, page, key), kKeyTile);
  }
  commit_copies();
}

/// One warp's 32 queries of a run. Query q is head q % kv_heads of row q / kv_heads.
template <typename T, int kDim>
class WarpScores {
  using Layout = HeadLayout<kDim>;

 public:
  __device__ __forceinline__ WarpScores(const ScoreParams& params, const RowRun& run, int first)
      : params_(params) {
    const int heads = params.args.shape.kv_heads;
    spare_ = run.rows * heads - first - lane() / 4;
    first_position_ = run.first_position + first / heads;
    scores_ = params.scores + std::int64_t{params.stride} *
                                  ((run.first_row - params.first_row) * heads + first + lane() / 4);
#pragma unroll
    for (int own = 0; own < 4; ++own) {
      const int query = min(first + 8 * own + lane() / 4, run.rows * heads - 1);
      positions_[own] = run.first_position + query / heads;
      largest_[own] = -INFINITY;
      const auto* pairs = reinterpret_cast<const std::uint32_t*>(
          index_query<T, kDim>(params.args, run.first_row + query / heads, query % heads));
#pragma unroll
      for (int i = 0; i < kDim / 8; ++i) {
        queries_[own / 2][i / 2][i % 2 * 2 + own % 2] = pairs[4 * i + lane() % 4];
      }
    }
  }

  /// Tiles come in order, from the start of a block up to `end_key`.
  __device__ __forceinline__ void take_tile(SharedAddress keys, int first_key, int end_key) {
    float sums[2][8] = {};
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      std::uint32_t operand[4];
      load_matrices(operand,
                    keys + Layout::offset(lane() / 16 * 8 + lane() % 8, 2 * step + lane() / 8 % 2));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        mma<T>(&sums[i][0], queries_[i][step], operand[0], operand[1]);
        mma<T>(&sums[i][4], queries_[i][step], operand[2], operand[3]);
      }
    }
    if (first_key + kKeyTile > first_position_ + 1) {
      mask_scores(sums[0], first_key, {{}, {positions_[0] + 1, positions_[1] + 1}});
      mask_scores(sums[1], first_key, {{}, {positions_[2] + 1, positions_[3] + 1}});
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      float& largest = largest_[i / 8 * 2 + half_of(i)];
      largest = fmaxf(largest, sums[i / 8][i % 8]);
    }
    const int size = params_.args.shape.sparse.block_size;
    if (((first_key + kKeyTile) & (size - 1)) == 0 || first_key + kKeyTile >= end_key) {
      end_block(first_key >> (__ffs(size) - 1));
    }
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }

  __device__ __forceinline__ void end_block(int block) {
    // Each lane of a quad stores for one of its four queries.
    const int stored = lane() % 4;
    float score = 0;
#pragma unroll
    for (int own = 0; own < 4; ++own) {
      const float largest = max_lanes<4>(largest_[own]);
      if (own == stored) score = largest;
      largest_[own] = -INFINITY;
    }
    if (8 * stored < spare_) scores_[8 * stored * params_.stride + block] = score;
  }

  const ScoreParams& params_;
  std::uint32_t queries_[2][kDim / 16][4];
  // For this thread's queries, which lie 8 apart.
  int positions_[4];
  float largest_[4];
  /// The run's queries from this thread's first on, and the scores of that one.
  int spare_;
  float* scores_;
  int first_position_;
};

/// `run` has at most kScoredQueries queries.
template <typename T, int kDim>
__device__ __forceinline__ void score_run(const ScoreParams& params, const RowRun& run,
                                          SharedAddress stages) {
  const SelectBlocksArgs& args = params.args;
  const int warp = threadIdx.x / kWarpSize;
  const int length = run.first_position + run.rows;
  const int share = max(round_up(ceil_div(length, gridDim.y), kStageKeys), kLeastShare);
  const int start = blockIdx.y * share;
  const int end = min(start + share, length);
  if (start >= end) return;

  const auto stage_at = [&](unsigned key) {
    return stages + key / kStageKeys % kStages * kStageBytes<kDim>;
  };
  const auto fetch = [&](int first_key) {
    fetch_tile<kDim>(args, run, first_key + warp * kKeyTile, end,
                     stage_at(first_key) + warp * kTileBytes<kDim>);
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(start + stage * kStageKeys);
  WarpScores<T, kDim> scores(params, run, 32 * warp);
  const bool has_queries = 32 * warp < run.rows * args.shape.kv_heads;
  for (int first = start; first < end; first += kStageKeys) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    fetch(first + (kStages - 1) * kStageKeys);
    if (!has_queries) continue;
    SharedAddress tile = stage_at(first);
#pragma unroll 1
    for (int key = first; key < min(first + kStageKeys, end); key += kKeyTile) {
      scores.take_tile(tile, key, end);
      tile += kTileBytes<kDim>;
    }
  }
  __syncthreads();
}

template <typename T, int kDim>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    prefill_scores(const __grid_constant__ ScoreParams params) {
  extern __shared__ __align__(128) std::byte key_stages[];
  const SparseLists lists(params.args.plan);
  const int tile_rows = kScoredQueries / params.args.shape.kv_heads;
  const int first = params.first_row + blockIdx.x * tile_rows;
  const int end = min(first + tile_rows, params.first_row + params.rows);
  int index = find_first(lists.runs, lists.counts.run_count,
                         [&](const RowRun& run) { return run.first_row + run.rows > first; });
  wait_for_predecessor();
  for (; index < lists.counts.run_count && lists.runs[index].first_row < end; ++index) {
    const RowRun run = lists.runs[index];
    const int row = max(run.first_row, first);
    score_run<T, kDim>(params,
                       {row, min(run.first_row + run.rows, end) - row,
                        run.first_position + row - run.first_row, run.first_page},
                       shared_address(key_stages));
  }
}

/// One warp scores the keys from `start` up to `end` for 32 queries of a decode.
template <typename T, int kDim>
__device__ __forceinline__ void score_keys(const ScoreParams& params, const RowRun& run,
                                           int first_query, int start, int end,
                                           SharedAddress stages) {
  const auto stage_at = [&](unsigned key) {
    return stages + key / kKeyTile % kStages * kTileBytes<kDim>;
  };
  const auto fetch = [&](int key) { fetch_tile<kDim>(params.args, run, key, end, stage_at(key)); };
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) fetch(start + stage * kKeyTile);
  WarpScores<T, kDim> scores(params, run, first_query);
#pragma unroll 1
  for (int key = start; key < end; key += kKeyTile) {
    wait_for_copies<kStages - 1>();
    __syncwarp();
    scores.take_tile(stage_at(key), key, end);
    __syncwarp();
    fetch(key + kStages * kKeyTile);
  }
}

template <typename T, int kDim>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    decode_scores(const __grid_constant__ ScoreParams params) {
  const SparseLists lists(params.args.plan);
  const ScoredDecode* decodes = lists.decodes;
  const int count = lists.counts.decode_count;
  const auto blocks_before = [&](int index) {
    return index == 0 ? 0 : decodes[index - 1].end_block;
  };
  const int end_row = params.first_row + params.rows;
  const int start = blocks_before(find_first(decodes, count, [&](const ScoredDecode& decode) {
    return decode.row + decode.rows > params.first_row;
  }));
  const std::int64_t total =
      blocks_before(find_first(decodes, count,
                               [&](const ScoredDecode& decode) { return decode.row >= end_row; })) -
      start;
  const int warp = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  const int warps = gridDim.x * kWarps;
  const int first = start + total * warp / warps;
  const int end = start + total * (warp + 1) / warps;
  int index = find_first(decodes, count,
                         [&](const ScoredDecode& decode) { return decode.end_block > first; });
  release_successor();
  wait_for_predecessor();
  extern __shared__ __align__(128) std::byte key_stages[];
  const SharedAddress stages =
      shared_address(key_stages) + threadIdx.x / kWarpSize * kStages * kTileBytes<kDim>;
  const int size = params.args.shape.sparse.block_size;
  for (int block = first; block < end; ++index) {
    const ScoredDecode sequence = decodes[index];
    const int origin = blocks_before(index);
    const int end_key =
        min((min(end, sequence.end_block) - origin) * size, sequence.context_length);
    // The keys go on to the bound, and the rows' positions hide those that are not there.
    const int row = max(sequence.row, params.first_row);
    const RowRun run = {row, min(sequence.row + sequence.rows, end_row) - row,
                        params.args.step.positions[row], sequence.first_page};
    for (int query = 0; query < run.rows * params.args.shape.kv_heads; query += 32) {
      score_keys<T, kDim>(params, run, query, (block - origin) * size, end_key, stages);
    }
    block = sequence.end_block;
  }
}

}  // namespace

void launch_prefill_scores(const Queue& queue, const ScoreParams& params) {
  const AttentionShape& shape = params.args.shape;
  const int tiles = ceil_div(params.rows, kScoredQueries / shape.kv_heads);
  const int shares = std::min(ceil_div(kWaves * queue.gpu.multiprocessors, tiles),
                              ceil_div(params.stride * shape.sparse.block_size, kLeastShare));
  with_head<128>(params.args, [&]<typename T, int kDim, bool>() {
    const Grid grid = {.blocks = static_cast<unsigned>(tiles),
                       .threads = kThreads,
                       .shared_bytes = kStages * kStageBytes<kDim>,
                       .layers = static_cast<unsigned>(shares)};
    launch(queue, prefill_scores<T, kDim>, grid, params);
  });
}

void launch_decode_scores(const Queue& queue, const ScoreParams& params) {
  const unsigned blocks = kResidentBlocks * queue.gpu.multiprocessors;
  with_head<128>(params.args, [&]<typename T, int kDim, bool>() {
    launch(queue, decode_scores<T, kDim>, {blocks, kThreads, kStages * kStageBytes<kDim>}, params);
  });
}

}  // namespace sailfin::cuda
