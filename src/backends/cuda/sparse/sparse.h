#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cuda/plans/sparse_plan.h"
#include "backends/cuda/queue.h"
#include "ops/attention.h"

namespace sailfin::cuda {

struct SparseScratch {
  /// Nothing in it outlasts an op.
  std::span<std::byte> memory;
  /// No context is longer.
  int max_length = 0;
};

void launch_select_blocks(const Queue& queue, const SelectBlocksArgs& args,
                          const SparseScratch& scratch);
/// For the rows of prefills that leave blocks out. The dense kernels take the others, and decode
/// attention follows a selection by itself.
void launch_sparse_prefill(const Queue& queue, const AttentionArgs& args,
                           const SparseScratch& scratch);

/// Rows of a step, whose scores are [rows][kv_heads][stride].
struct ScoreParams {
  SelectBlocksArgs args;
  float* scores;
  int stride;
  int first_row;
  int rows;
};

void launch_decode_scores(const Queue& queue, const ScoreParams& params);
void launch_prefill_scores(const Queue& queue, const ScoreParams& params);
void launch_top_blocks(const Queue& queue, const ScoreParams& params);

/// A row chose a block: (the row in its slice) << kRankBits | the block's place in its selection.
inline constexpr int kRankBits = 16;

struct InversionParams {
  AttentionArgs args;
  Slices slices;
  int item_tokens;
  /// One for each slice.
  SliceCounters* counters;
  bool* is_sparse_row;
  // A slice's start at the number of choices in the slices before it.
  std::int32_t* choices;
  BlockItem* items;
};

void launch_inversion(const Queue& queue, const InversionParams& params);

/// What each query head of a slice gets from each of its blocks, as [head][row][rank][group]: the
/// normalized output, and log2 of the sum of the weights.
struct Partials {
  Slice slice;
  std::byte* outputs;
  float* log_sums;
};

/// One launch attends to the items of one slice, and merges the slice before.
struct SliceParams {
  AttentionArgs args;
  SliceCounters* counters;
  const bool* is_sparse_row;
  const std::int32_t* choices;
  const BlockItem* items;
  Partials written;
  Partials merged;
  int merged_heads;
};

void launch_hopper_slice(const Queue& queue, const SliceParams& params);
void launch_portable_slice(const Queue& queue, const SliceParams& params);

}  // namespace sailfin::cuda
