#pragma once

// A lone row reads the blocks of its selection as if they lay end to end.

#include "backends/cuda/attention/cache_layout.cuh"
#include "ops/attention.h"

namespace sailfin::cuda {

__device__ __forceinline__ const std::int32_t* selection_of(const AttentionArgs& args, int row,
                                                            int kv_head) {
  const std::int64_t unit = row * args.shape.kv_heads + kv_head;
  return args.selection + unit * args.shape.sparse.blocks;
}

/// Where the row's keys end. A plan counts whole blocks, but the last may be the row's own.
__device__ __forceinline__ int selected_end(const AttentionArgs& args, const std::int32_t* blocks,
                                            int row) {
  const SparseShape& sparse = args.shape.sparse;
  const int dropped = max(blocks[sparse.blocks - 1] - (sparse.blocks - 1), 0);
  return args.step.positions[row] + 1 - dropped * sparse.block_size;
}

/// The cache slot of one of those keys.
__device__ __forceinline__ int selected_slot(const AttentionShape& shape, const std::int32_t* pages,
                                             const std::int32_t* blocks, int key) {
  const int size = shape.sparse.block_size;
  const int position = blocks[key >> (__ffs(size) - 1)] * size + (key & (size - 1));
  return pages[page_index(shape, position)] * shape.page_size + (position & (shape.page_size - 1));
}

}  // namespace sailfin::cuda
