#pragma once

// Where a decode's rows are among their keys. A row reads the blocks of its selection as if they
// lay end to end.

#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/plans/attention_plan.h"
#include "ops/attention.h"

namespace sailfin::cuda {

/// That of the first of the rows.
__device__ __forceinline__ int first_position(const Step& step, const DecodeSequence& rows) {
  return rows.position != kUnknown ? rows.position : step.positions[rows.row];
}

/// Gives the row's blocks, and moves the row to its place among their keys. A plan counts whole
/// blocks, but the last may be the row's own.
__device__ __forceinline__ const std::int32_t* follow_selection(const AttentionArgs& args,
                                                                int kv_head, DecodeSequence& row) {
  const SparseShape& sparse = args.shape.sparse;
  const std::int64_t unit = row.row * args.shape.kv_heads + kv_head;
  const std::int32_t* blocks = args.selection + unit * sparse.blocks;
  const int dropped = max(blocks[sparse.blocks - 1] - (sparse.blocks - 1), 0);
  row.position = first_position(args.step, row) - dropped * sparse.block_size;
  row.end_key = min(row.end_key, row.position + 1);
  return blocks;
}

/// The cache slot of one of those keys.
__device__ __forceinline__ int selected_slot(const AttentionShape& shape, const std::int32_t* pages,
                                             const std::int32_t* blocks, int key) {
  const int size = shape.sparse.block_size;
  const int position = blocks[key >> (__ffs(size) - 1)] * size + (key & (size - 1));
  return pages[page_index(shape, position)] * shape.page_size + (position & (shape.page_size - 1));
}

}  // namespace sailfin::cuda
