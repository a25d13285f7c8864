#pragma once

// How sparse attention is divided. Rows that take every block before them need no scores, and in a
// prefill they go to the dense kernels. The plan lists the others, in the order of their rows:
//
//   SparseHeader | RowRun... | ScoredDecode...
//
// Scores and partial outputs would outgrow any workspace, so both are made a slice at a time.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cuda/plans/tuning.h"
#include "core/math.h"
#include "ops/step.h"

namespace sailfin::cuda {

/// The keys of a block lie in shared memory all at once.
inline constexpr int kLargestSparseBlock = 128;
inline constexpr int kMostSparseBlocks = 1024;
/// The (token, index head) pairs that a thread block scores at once.
inline constexpr int kScoredQueries = 256;
/// The (token, query head) pairs of a BlockItem.
inline constexpr int kMostItemQueries = 2048;
/// A query keeps the number of its partial above a count of so many bits.
inline constexpr int kKeyCountBits = 8;

struct alignas(16) SparseHeader {
  std::int32_t run_count = 0;
  std::int32_t decode_count = 0;
};

/// Adjacent rows of one sequence. Those in a plan are of a prefill, and lie in one slice for each
/// KV head.
struct alignas(16) RowRun {
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  std::int32_t first_position = 0;
  std::int32_t first_page = 0;
};

struct ScoredDecode {
  std::int32_t row = 0;
  std::int32_t rows = 0;
  std::int32_t first_page = 0;
  /// As in SequenceSpan, a bound.
  std::int32_t context_length = 0;
  /// The blocks of this sequence and of those before it.
  std::int32_t end_block = 0;
};

struct SparseWork {
  std::vector<RowRun> runs;
  std::vector<ScoredDecode> decodes;
};

/// The most keys that a row reads. A row at a lower position reads all that it can see.
SAILFIN_HOST_DEVICE inline int selected_keys(const SparseShape& shape) {
  return shape.blocks * shape.block_size;
}

/// Throws Error if there are no kernels for it.
void check_sparse_support(const AttentionShape& shape);

/// Rows and KV heads of a step. A unit is one such row for one such head.
struct Slice {
  int first_row = 0;
  int rows = 0;
  int first_head = 0;
  int heads = 0;
};

/// Cuts a step into slices of at most `units` units. A slice has as few heads as it can, because
/// then more of its rows share a block of keys.
class Slices {
 public:
  Slices(int rows, int heads, int units);

  int count() const { return ceil_div(rows_, slice_rows_) * per_row(); }

  SAILFIN_HOST_DEVICE int index_of(int row, int head) const {
    return row / slice_rows_ * per_row() + head / slice_heads_;
  }

  SAILFIN_HOST_DEVICE Slice at(int index) const {
    const int row = index / per_row() * slice_rows_;
    const int head = index % per_row() * slice_heads_;
    return {row, rows_ - row < slice_rows_ ? rows_ - row : slice_rows_, head,
            heads_ - head < slice_heads_ ? heads_ - head : slice_heads_};
  }

  /// The units of all slices before that one.
  SAILFIN_HOST_DEVICE int units_before(const Slice& slice) const {
    return slice.first_row * heads_ + slice.first_head * slice.rows;
  }

 private:
  SAILFIN_HOST_DEVICE int per_row() const { return ceil_div(heads_, slice_heads_); }

  int rows_;
  int heads_;
  int slice_rows_;
  int slice_heads_;
};

/// Some of the tokens of a run that chose one block for one KV head. The device makes these.
struct alignas(16) BlockItem {
  std::int32_t first_choice = 0;
  std::int32_t tokens = 0;
  /// The keys of the block that the run can see.
  std::int32_t first_key = 0;
  std::int32_t end_key = 0;
  std::int32_t first_page = 0;
  std::int32_t kv_head = 0;
  /// The position of a token, less its row in the slice.
  std::int32_t position_shift = 0;
  /// Named, because kernels would copy unnamed padding byte by byte.
  std::int32_t padding = 0;
};

struct alignas(16) SliceCounters {
  std::int32_t items = 0;
  std::int32_t next_item = 0;
  std::int32_t next_merge = 0;
};

/// Where the parts of a prefill's scratch memory start, in bytes. Those before `choices` must be
/// zero at first.
struct PrefillScratchLayout {
  std::size_t counters = 0;
  std::size_t is_sparse_row = 0;
  std::size_t choices = 0;
  std::size_t items = 0;
  /// One slice fills its pair while the other pair is merged.
  std::size_t partials[2] = {};
  std::size_t log_sums[2] = {};
  std::size_t end = 0;
};

class SparsePlanner {
 public:
  /// For a sparse shape.
  SparsePlanner(const Tuning& tuning, const AttentionShape& shape);

  std::size_t plan_bytes(const StepLimits& limits) const;
  SparseWork list_work(std::span<const SequenceSpan> sequences) const;
  /// Those lists as the device reads them.
  std::vector<std::byte> plan(std::span<const SequenceSpan> sequences) const;
  /// For both selection and attention, in any step of up to `rows` rows.
  std::size_t scratch_bytes(int rows, int max_length) const;

  /// The scores that are kept for each unit.
  int score_stride(int max_length) const;
  /// The rows that are scored at a time.
  int scored_rows(int max_length) const;

  Slices slices(int rows) const { return {rows, shape_.kv_heads, slice_units_}; }
  PrefillScratchLayout prefill_scratch(int rows) const;
  /// The most tokens of a BlockItem.
  int item_tokens() const { return item_tokens_; }
  /// The query heads whose partial outputs a thread block merges along with each item.
  int merged_heads() const { return merged_heads_; }

 private:
  AttentionShape shape_;
  int slice_units_;
  int item_tokens_;
  int merged_heads_;
  int forced_scored_rows_;
};

}  // namespace sailfin::cuda
