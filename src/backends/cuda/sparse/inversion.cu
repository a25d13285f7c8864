// Turns "the blocks of each row" into "the rows of each block". A thread block takes one run and KV
// head, sorts its choices by counting, and cuts each block's list into items. The order of lists,
// and within them, varies and changes no result.

#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sparse/sparse.h"
#include "backends/cuda/sparse/sparse_lists.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 1024;
/// The blocks of keys that are counted at a time.
constexpr int kWindow = 8192;
/// The loads that a thread has under way at once.
constexpr int kBatch = 8;

/// Calls `visit(block, row, rank)` for the run's choices. The row counts from the run's first.
template <typename Visit>
__device__ __forceinline__ void for_each_choice(const AttentionArgs& args, const RowRun& run,
                                                int kv_head, const Visit& visit) {
  const int blocks = args.shape.sparse.blocks;
  const int rows_at_once = kThreads / blocks;
  const int rank = threadIdx.x % blocks;
  if (threadIdx.x >= rows_at_once * blocks) return;
  for (int first = threadIdx.x / blocks; first < run.rows; first += kBatch * rows_at_once) {
    int chosen[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = first + i * rows_at_once;
      const std::int64_t unit = (run.first_row + row) * args.shape.kv_heads + kv_head;
      chosen[i] = row < run.rows ? args.selection[unit * blocks + rank] : kNoBlock;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) visit(chosen[i], first + i * rows_at_once, rank);
  }
}

__device__ __forceinline__ void invert_run(const InversionParams& params, const RowRun& run,
                                           int kv_head) {
  // First each list's length, and then the place of its next choice.
  __shared__ int cursors[kWindow];
  __shared__ int next_list;
  const SparseShape& shape = params.args.shape.sparse;
  const int index = params.slices.index_of(run.first_row, kv_head);
  const Slice slice = params.slices.at(index);
  const int first_row = run.first_row - slice.first_row;
  const int first_unit = params.slices.units_before(slice);
  BlockItem* items = params.items + std::int64_t{first_unit} * shape.blocks;
  const int length = run.first_position + run.rows;
  const int block_count = ceil_div(length, shape.block_size);

  if (threadIdx.x == 0) {
    next_list = (first_unit + (kv_head - slice.first_head) * slice.rows + first_row) * shape.blocks;
  }
  for (int row = threadIdx.x; kv_head == 0 && row < run.rows; row += kThreads) {
    params.is_sparse_row[run.first_row + row] = true;
  }
  for (int start = 0; start < block_count; start += kWindow) {
    const int count = min(block_count - start, kWindow);
    const auto is_counted = [&](int block) { return block >= start && block < start + count; };
    for (int i = threadIdx.x; i < count; i += kThreads) cursors[i] = 0;
    __syncthreads();
    for_each_choice(params.args, run, kv_head, [&](int block, int /*row*/, int /*rank*/) {
      if (is_counted(block)) atomicAdd(&cursors[block - start], 1);
    });
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const int tokens = cursors[i];
      if (tokens == 0) continue;
      const int list = atomicAdd(&next_list, tokens);
      cursors[i] = list;
      const int key = (start + i) * shape.block_size;
      BlockItem* item =
          items + atomicAdd(&params.counters[index].items, ceil_div(tokens, params.item_tokens));
      for (int done = 0; done < tokens; done += params.item_tokens) {
        *item++ = {.first_choice = list + done,
                   .tokens = min(tokens - done, params.item_tokens),
                   .first_key = key,
                   .end_key = min(key + shape.block_size, length),
                   .first_page = run.first_page,
                   .kv_head = kv_head,
                   .position_shift = run.first_position - first_row};
      }
    }
    __syncthreads();
    for_each_choice(params.args, run, kv_head, [&](int block, int row, int rank) {
      if (!is_counted(block)) return;
      params.choices[atomicAdd(&cursors[block - start], 1)] = (first_row + row) << kRankBits | rank;
    });
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kThreads)
    inversion(const __grid_constant__ InversionParams params) {
  static_assert(kMostSparseBlocks <= kThreads, "a row's choices are visited at once");
  const SparseLists lists(params.args.plan);
  const int heads = params.args.shape.kv_heads;
  wait_for_predecessor();
  release_successor();
  for (int index = blockIdx.x; index < lists.counts.run_count * heads; index += gridDim.x) {
    invert_run(params, RowRun(lists.runs[index / heads]), index % heads);
  }
}

}  // namespace

void launch_inversion(const Queue& queue, const InversionParams& params) {
  launch(queue, inversion, {static_cast<unsigned>(queue.gpu.multiprocessors), kThreads}, params);
}

}  // namespace sailfin::cuda
