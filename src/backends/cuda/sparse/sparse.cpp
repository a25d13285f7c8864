#include "backends/cuda/sparse/sparse.h"

#include <algorithm>

#include "backends/cuda/check.h"
#include "backends/cuda/plans/attention_plan.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

SparsePlanner planner_for(const Queue& queue, const AttentionShape& shape, int rows,
                          const SparseScratch& scratch) {
  const SparsePlanner planner(*queue.tuning, shape);
  const std::size_t bytes = planner.scratch_bytes(rows, scratch.max_length);
  if (bytes > scratch.memory.size()) {
    fail("sparse attention on {} rows needs {} bytes of scratch memory; its workspace has {}", rows,
         bytes, scratch.memory.size());
  }
  return planner;
}

}  // namespace

void launch_select_blocks(const Queue& queue, const SelectBlocksArgs& args,
                          const SparseScratch& scratch) {
  const SparsePlanner planner = planner_for(queue, args.shape, args.step.rows, scratch);
  const int rows = planner.scored_rows(scratch.max_length);
  const bool needs_scores = scratch.max_length > selected_keys(args.shape.sparse);
  for (int first = 0; first < args.step.rows; first += rows) {
    const ScoreParams params = {args, reinterpret_cast<float*>(scratch.memory.data()),
                                planner.score_stride(scratch.max_length), first,
                                std::min(rows, args.step.rows - first)};
    if (needs_scores && args.step.has_prefill) launch_prefill_scores(queue, params);
    if (needs_scores && args.step.decode_rows > 0) launch_decode_scores(queue, params);
    launch_top_blocks(queue, params);
  }
}

void launch_sparse_prefill(const Queue& queue, const AttentionArgs& args,
                           const SparseScratch& scratch) {
  if (!args.step.has_prefill || scratch.max_length <= selected_keys(args.shape.sparse)) return;
  const SparsePlanner planner = planner_for(queue, args.shape, args.step.rows, scratch);
  const Slices slices = planner.slices(args.step.rows);
  const PrefillScratchLayout layout = planner.prefill_scratch(args.step.rows);
  std::byte* const memory = scratch.memory.data();
  check(cudaMemsetAsync(memory, 0, layout.choices, queue.stream), "clearing counters");
  const InversionParams lists = {args,
                                 slices,
                                 planner.item_tokens(),
                                 reinterpret_cast<SliceCounters*>(memory + layout.counters),
                                 reinterpret_cast<bool*>(memory + layout.is_sparse_row),
                                 reinterpret_cast<std::int32_t*>(memory + layout.choices),
                                 reinterpret_cast<BlockItem*>(memory + layout.items)};
  launch_inversion(queue, lists);

  SliceParams params = {.args = args,
                        .is_sparse_row = lists.is_sparse_row,
                        .choices = lists.choices,
                        .merged_heads = planner.merged_heads()};
  for (int index = 0; index <= slices.count(); ++index) {
    const Slice slice = index < slices.count() ? slices.at(index) : Slice();
    params.counters = lists.counters + index;
    params.items =
        lists.items + std::int64_t{slices.units_before(slice)} * args.shape.sparse.blocks;
    params.merged = params.written;
    params.written = {slice, memory + layout.partials[index % 2],
                      reinterpret_cast<float*>(memory + layout.log_sums[index % 2])};
    (queue.gpu.has.wgmma ? launch_hopper_slice : launch_portable_slice)(queue, params);
  }
}

}  // namespace sailfin::cuda
