#include "backends/cuda/plans/sparse_plan.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/plans/attention_plan.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

/// For the partial outputs of one slice.
constexpr std::size_t kSliceBytes = std::size_t{256} << 20;
constexpr std::size_t kScoreBytes = std::size_t{512} << 20;
/// A choice keeps its row in 15 bits.
constexpr int kMostSliceUnits = 1 << 15;
constexpr int kItemQueries = 2048;
constexpr int kMergedHeads = 16;
constexpr int kInterleavedPartials = 8;
constexpr int kElementBytes = 2;
constexpr std::size_t kAlignment = 256;

std::size_t partials_per_unit(const AttentionShape& shape) {
  return std::size_t{1} * shape.sparse.blocks * group_size(shape);
}

int slice_units(const Tuning& tuning, const AttentionShape& shape) {
  const std::size_t unit_bytes = partials_per_unit(shape) * shape.head_dim * kElementBytes;
  const int fitting = std::bit_floor(kSliceBytes / unit_bytes);
  const int numbered = (1 << (32 - kKeyCountBits)) / partials_per_unit(shape);
  return std::clamp(tuning.get("sparse_units", fitting), 1, std::min(numbered, kMostSliceUnits));
}

}  // namespace

void check_sparse_support(const AttentionShape& shape) {
  const SparseShape& sparse = shape.sparse;
  if (shape.head_dim >= kWideHead) {
    fail("sparse attention has heads of {}, and its GPU kernels take 64 or 128; use --device cpu",
         shape.head_dim);
  }
  if (sparse.block_size < kKeyTile || sparse.block_size > kLargestSparseBlock) {
    fail(
        "sparse attention has blocks of {} tokens, and the GPU kernels take {} to {}; use "
        "--device cpu",
        sparse.block_size, kKeyTile, kLargestSparseBlock);
  }
  if (sparse.blocks > kMostSparseBlocks || shape.query_heads > kScoredQueries) {
    fail(
        "sparse attention chooses {} blocks for each of {} heads, and the GPU kernels take up to "
        "{} and {}; use --device cpu",
        sparse.blocks, shape.query_heads, kMostSparseBlocks, kScoredQueries);
  }
}

Slices::Slices(int rows, int heads, int units)
    : rows_(rows),
      heads_(heads),
      slice_rows_(std::clamp(rows, 1, units)),
      slice_heads_(std::min(units / slice_rows_, heads)) {}

SparsePlanner::SparsePlanner(const Tuning& tuning, const AttentionShape& shape)
    : shape_(shape),
      slice_units_(slice_units(tuning, shape)),
      item_tokens_(std::clamp(tuning.get("sparse_item", kItemQueries / group_size(shape)), 1,
                              kMostItemQueries / group_size(shape))),
      merged_heads_(std::max(tuning.get("sparse_merge", kMergedHeads), 1)),
      forced_scored_rows_(tuning.get("sparse_scored", 0)) {}

std::size_t SparsePlanner::plan_bytes(const StepLimits& limits) const {
  static_assert(sizeof(ScoredDecode) >= sizeof(RowRun), "a sequence has one or the other");
  return sizeof(SparseHeader) + limits.rows / slice_units_ * sizeof(RowRun) +
         round_up(limits.sequences * sizeof(ScoredDecode), alignof(SparseHeader));
}

SparseWork SparsePlanner::list_work(std::span<const SequenceSpan> sequences) const {
  const int first_sparse = selected_keys(shape_.sparse);
  SparseWork work;
  for (const SequenceSpan& sequence : sequences) {
    if (sequence.context_length <= first_sparse) continue;
    if (sequence.is_decode()) {
      work.decodes.push_back(
          {sequence.first_row, sequence.query_count, sequence.first_page, sequence.context_length});
      continue;
    }
    const int end = sequence.first_row + sequence.query_count;
    const int shift = sequence.context_length - end;
    for (int row = std::max(sequence.first_row, first_sparse - shift); row < end;) {
      const int next = std::min(round_up(row + 1, slice_units_), end);
      work.runs.push_back({row, next - row, row + shift, sequence.first_page});
      row = next;
    }
  }
  std::ranges::sort(work.runs, {}, &RowRun::first_row);
  std::ranges::sort(work.decodes, {}, &ScoredDecode::row);
  int blocks = 0;
  for (ScoredDecode& decode : work.decodes) {
    blocks += ceil_div(decode.context_length, shape_.sparse.block_size);
    decode.end_block = blocks;
  }
  return work;
}

std::vector<std::byte> SparsePlanner::plan(std::span<const SequenceSpan> sequences) const {
  const SparseWork work = list_work(sequences);
  const SparseHeader header = {static_cast<int>(work.runs.size()),
                               static_cast<int>(work.decodes.size())};
  std::vector<std::byte> bytes;
  for (const std::span<const std::byte> part :
       {std::as_bytes(std::span(&header, 1)), std::as_bytes(std::span(work.runs)),
        std::as_bytes(std::span(work.decodes))}) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  return bytes;
}

std::size_t SparsePlanner::scratch_bytes(int rows, int max_length) const {
  if (max_length <= selected_keys(shape_.sparse)) return 0;
  const std::size_t scores = sizeof(float) * std::min(rows, scored_rows(max_length)) *
                             shape_.kv_heads * score_stride(max_length);
  return std::max(scores, prefill_scratch(rows).end);
}

int SparsePlanner::score_stride(int max_length) const {
  return std::max(ceil_div(max_length, shape_.sparse.block_size), 1);
}

int SparsePlanner::scored_rows(int max_length) const {
  if (forced_scored_rows_ > 0) return forced_scored_rows_;
  const std::size_t row_bytes = sizeof(float) * shape_.kv_heads * score_stride(max_length);
  return std::bit_floor(std::max<std::size_t>(kScoreBytes / row_bytes, 1));
}

PrefillScratchLayout SparsePlanner::prefill_scratch(int rows) const {
  PrefillScratchLayout layout;
  const auto take = [&](std::size_t bytes) {
    const std::size_t start = layout.end;
    layout.end += round_up(bytes, kAlignment);
    return start;
  };
  const std::size_t units = std::size_t{1} * rows * shape_.kv_heads;
  const std::size_t partials = round_up(
      std::min<std::size_t>(units, slice_units_) * partials_per_unit(shape_), kInterleavedPartials);
  // The last launch only merges.
  layout.counters = take((slices(rows).count() + 1) * sizeof(SliceCounters));
  layout.is_sparse_row = take(rows);
  layout.choices = take(units * shape_.sparse.blocks * sizeof(std::int32_t));
  // In a long context, each choice can be of another block.
  layout.items = take(units * shape_.sparse.blocks * sizeof(BlockItem));
  for (int i = 0; i < std::min(slices(rows).count(), 2); ++i) {
    layout.partials[i] = take(partials * shape_.head_dim * kElementBytes);
    layout.log_sums[i] = take(partials * sizeof(float));
  }
  return layout;
}

}  // namespace sailfin::cuda
