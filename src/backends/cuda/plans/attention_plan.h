#pragma once

// How a step's attention is divided among thread blocks. The host writes a plan for each step and
// fixed grids walk it, so one graph serves any lengths:
//
//   PlanHeader | DecodeShare, one for each block | DecodeSequence... | PrefillTile...
//
// A deterministic plan has the runs of segment_plan.h in place of the shares and sequences.
// For a sparse shape, the lists of sparse_plan.h follow.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/sparse_plan.h"
#include "backends/cuda/plans/tuning.h"
#include "core/math.h"
#include "ops/step.h"

namespace sailfin::cuda {

/// The keys that a warp takes at a time. No page is smaller, and cuts fall on multiples of it.
inline constexpr int kKeyTile = 16;
/// The query heads of one KV head that a decode block serves at once.
inline constexpr int kDecodeHeads = 16;
/// The decode warps on a multiprocessor: the most that have registers, and how many other GPUs get.
inline constexpr int kMostDecodeWarps = 12;
inline constexpr int kPortableDecodeWarps = 8;
/// The (token, query head) pairs of one KV head that a prefill block serves at once.
inline constexpr int kPrefillQueries = 128;

struct alignas(16) PlanHeader {
  std::int32_t decode_count = 0;
  std::int32_t prefill_tile_count = 0;
  // In bytes from the start of the plan.
  std::int32_t prefill_offset = 0;
  std::int32_t sparse_offset = 0;
};

/// A sequence with one row, which sees keys `first_key` up to `end_key`.
struct alignas(16) DecodeSequence {
  std::int32_t row = 0;
  std::int32_t first_page = 0;
  std::int32_t first_key = 0;
  std::int32_t end_key = 0;
};

/// One of the `count` pieces into which a unit was cut. Piece i leaves its result in partial
/// `first_partial + i`, and the last to finish merges them.
struct DecodePiece {
  std::int32_t first_partial = 0;
  std::int32_t index = 0;
  std::int32_t count = 1;
};

/// A decode block's work. A unit is one sequence's keys for one bundle of query heads, numbered
/// bundle * sequences + sequence, so that a share meets many lengths. Only a share's first and last
/// unit can be cut.
struct alignas(16) DecodeShare {
  /// That of the first unit, from the key at which the share starts. It spares the block a load.
  DecodeSequence first_sequence;
  std::int32_t first_unit = 0;
  /// Below `first_unit` if the block has nothing to do.
  std::int32_t last_unit = -1;
  /// Where the share ends in its last unit.
  std::int32_t end_key = 0;
  DecodePiece first_piece;
  DecodePiece last_piece;
};

/// Up to kPrefillQueries queries of a sequence, for every KV head. Query q of a sequence is head
/// q % group of its token q / group.
struct alignas(16) PrefillTile {
  SequenceSpan sequence;
  std::int32_t first_query = 0;
  /// The keys that any of the queries sees.
  std::int32_t first_key = 0;
  std::int32_t end_key = 0;
};

SAILFIN_HOST_DEVICE inline int group_size(const AttentionShape& shape) {
  return shape.query_heads / shape.kv_heads;
}

SAILFIN_HOST_DEVICE inline int bundles_per_kv_head(const AttentionShape& shape) {
  return ceil_div(group_size(shape), kDecodeHeads);
}

SAILFIN_HOST_DEVICE inline int first_visible_key(int window, int position) {
  return window > 0 && position >= window ? position + 1 - window : 0;
}

struct DecodeGrid {
  int blocks = 0;
  /// In a block.
  int warps = 0;
  /// The warps that divide the shared memory of a multiprocessor. They must use it up, or the GPU
  /// crowds blocks onto some multiprocessors and leaves others idle.
  int resident_warps = 0;
};

class AttentionPlanner {
 public:
  AttentionPlanner(const Gpu& gpu, const Tuning& tuning, const AttentionShape& shape);

  /// For a step of `rows` rows. It does not depend on any length.
  DecodeGrid decode_grid(int rows) const;
  /// The most partial results that a step of up to `rows` rows can have.
  int decode_partials(int rows) const;
  std::size_t plan_bytes(const StepLimits& limits) const;
  /// Throws Error if the plan has too little room.
  void write(std::span<const SequenceSpan> sequences, int rows, std::span<std::byte> plan) const;

 private:
  /// For any step of up to `rows` rows.
  int most_decode_blocks(int rows) const;
  std::vector<DecodeShare> share_out(std::span<const DecodeSequence> decodes, int rows) const;

  AttentionShape shape_;
  Gpu gpu_;
  int bundles_;
  bool is_deterministic_;
  int forced_split_;
  int forced_blocks_;
  int forced_warps_;
  std::optional<SparsePlanner> sparse_;
};

}  // namespace sailfin::cuda
