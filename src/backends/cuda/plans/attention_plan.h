#pragma once

// How a step's attention is divided among thread blocks. The host writes a plan for each step and
// fixed grids walk it, so one graph serves any lengths:
//
//   PlanHeader | DecodeShare, one for each block | DecodeSequence... | PrefillTile... |
//   CutQueries... | PrefillPages...
//
// A deterministic plan has the runs of segment_plan.h in place of the shares and sequences.
// The lists of shared_plan.h may follow, or for a sparse shape those of sparse_plan.h.

#include <algorithm>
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

/// Heads of this width take twice the registers and shared memory that the kernels were cut for.
inline constexpr int kWideHead = 256;
/// No warp has room for 16 queries of this width, so two split its dims (split_head.cuh).
inline constexpr int kSplitHead = 512;
// Latent attention has split heads for latents, and these widths.
inline constexpr int kLatentRope = 64;
/// Of a head's value, and of its key but for the RoPE key.
inline constexpr int kExpandedHead = 128;
/// The queries that the two halves of a split head serve at once.
inline constexpr int kSplitQueries = 64;
/// Wide heads get half of a count of warps, keys or queries, and split ones half of that.
SAILFIN_HOST_DEVICE constexpr int halved_if_wide(int count, int head_dim) {
  return head_dim >= kWideHead ? count / (2 * head_dim / kWideHead) : count;
}

/// The keys that a warp takes at a time. No page is smaller, and cuts fall on multiples of it.
inline constexpr int kKeyTile = 16;
// A query is a (row, query head) pair. A decode warp takes one or two octets of them.
inline constexpr int kOctetQueries = 8;
inline constexpr int kWarpQueries = 16;
/// The most queries that the kernel for decodes of several rows serves at once.
inline constexpr int kSpanQueries = 64;
/// The decode warps on a multiprocessor: the most that have registers, and how many other GPUs get.
inline constexpr int kMostDecodeWarps = 12;
inline constexpr int kPortableDecodeWarps = 8;
/// With split heads, so many have room for one stage each. Fewer would merge pieces too slowly.
inline constexpr int kSplitDecodeWarps = 6;
/// The queries of one KV head that a prefill block serves at once.
inline constexpr int kPrefillQueries = 128;
/// The keys that it takes at a time on Hopper. Cuts fall on multiples of it.
inline constexpr int kPrefillKeys = 128;

struct alignas(8) PlanSection {
  /// In bytes from the start of the plan.
  std::int32_t offset = 0;
  std::int32_t count = 0;
};

struct alignas(16) PlanHeader {
  std::int32_t decode_count = 0;
  std::int32_t sparse_offset = 0;
  PlanSection prefill_tiles;
  PlanSection cut_queries;
  PlanSection prefill_pages;
  // As in SharedPlan.
  PlanSection shared_tiles;
  PlanSection group_rows;
  PlanSection sharing_rows;
};

/// In place of a position or a length that slack leaves open. Step::positions then gives it.
inline constexpr std::int32_t kUnknown = -1;

/// Some rows of a decode, from `row` on. At any of its lengths, they see no keys but those from
/// `first_key` up to `end_key`.
struct DecodeSequence {
  std::int32_t row = 0;
  std::int32_t first_page = 0;
  std::int32_t first_key = 0;
  std::int32_t end_key = 0;
  std::int32_t rows = 1;
  /// That of the first row. Having it here spares plain decoding a load.
  std::int32_t position = kUnknown;
  /// Keys below this one were in the cache before the step began.
  std::int32_t settled_end = 0;
};

/// One of the `count` pieces into which a unit was cut. Piece i leaves its result in partial
/// `first_partial + i`, and the last to finish merges them.
struct DecodePiece {
  std::int32_t first_partial = 0;
  std::int32_t index = 0;
  std::int32_t count = 1;
};

/// A decode block's work. A unit is a DecodeSequence for one bundle of query heads, numbered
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

/// In place of the partial of a tile that was not cut.
inline constexpr std::int32_t kWholeTile = -1;

/// Up to kPrefillQueries queries of a span, for every KV head.
struct alignas(8) PrefillTile {
  // Those of the whole span.
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  std::int32_t context_length = 0;
  std::int32_t first_page = 0;
  /// As in PrefillPages.
  std::int32_t first_packed = 0;

  std::int32_t first_query = 0;
  /// The keys that any of the queries sees, or a piece of them.
  std::int32_t first_key = 0;
  std::int32_t end_key = 0;
  std::int32_t partial = kWholeTile;
};

/// Where a prefill's pages end: in Step::pages, and if those of all prefills lay end to end.
struct alignas(8) PrefillPages {
  std::int32_t end_page = 0;
  std::int32_t end_packed = 0;
};

/// Query heads of one KV head, in adjacent rows. Query q is head q % heads of row q / heads.
struct QueryBundle {
  std::int32_t first_row = 0;
  std::int32_t first_head = 0;
  std::int32_t heads = 0;
};

/// Queries whose keys were cut. Piece p left its partial for query first_query + i in slot
/// first_slot + p * stride + i.
struct alignas(16) CutQueries {
  QueryBundle bundle;
  std::int32_t first_query = 0;
  std::int32_t queries = 0;
  std::int32_t pieces = 0;
  std::int32_t first_slot = 0;
  std::int32_t stride = 0;
};

SAILFIN_HOST_DEVICE inline int group_size(const AttentionShape& shape) {
  return shape.query_heads / shape.kv_heads;
}

/// The most heads that a decode warp takes.
SAILFIN_HOST_DEVICE constexpr int bundle_heads(int head_dim) {
  return head_dim == kSplitHead ? kOctetQueries : kWarpQueries;
}

// In these two, `heads` is bundle_heads(), which a kernel knows as a constant.
SAILFIN_HOST_DEVICE inline int bundles_per_kv_head(const AttentionShape& shape,
                                                   int heads = kWarpQueries) {
  return ceil_div(group_size(shape), heads);
}

/// Bundle number `index` of a decode's rows.
SAILFIN_HOST_DEVICE inline QueryBundle decode_bundle(const AttentionShape& shape, int first_row,
                                                     int index, int heads = kWarpQueries) {
  const int kv_head = index / bundles_per_kv_head(shape, heads);
  const int in_group = index % bundles_per_kv_head(shape, heads) * heads;
  return {first_row, kv_head * group_size(shape) + in_group,
          std::min(group_size(shape) - in_group, heads)};
}

SAILFIN_HOST_DEVICE inline int first_prefill_slot(int partial, int kv_head, int kv_heads) {
  return (partial * kv_heads + kv_head) * kPrefillQueries;
}

/// Deals work, which is sorted longest first, in rounds that go there and back.
SAILFIN_HOST_DEVICE inline int dealt_item(int round, int seat, int seats) {
  return round * seats + (round % 2 == 0 ? seat : seats - 1 - seat);
}

SAILFIN_HOST_DEVICE inline int first_visible_key(int window, int position) {
  return window > 0 && position >= window ? position + 1 - window : 0;
}

/// How many keys after its own a decode's row sees.
SAILFIN_HOST_DEVICE inline int keys_ahead(const AttentionShape& shape, const Step& step, int row) {
  return shape.sees_whole_span ? step.decode_rows - 1 - row % step.decode_rows : 0;
}

/// What the rings of an SM's warps take together, and each for its barriers.
inline constexpr int kDecodeRingBytes = 192 * 1024;
inline constexpr int kRingBarriersBytes = 128;

struct DecodeGrid {
  int blocks = 0;
  /// In a block.
  int warps = 0;
  /// The warps that divide the shared memory of a multiprocessor. They must use it up, or the GPU
  /// crowds blocks onto some multiprocessors and leaves others idle.
  int resident_warps = 0;
};

/// Which kernel takes a step's decodes of several rows.
enum class SpanKernel {
  /// That for one row, row by row. Under a selection each has keys of its own.
  kRows,
  /// One of their own, which then takes the decodes of one row too.
  kSpans,
  /// That for prefills.
  kTiles,
};

class AttentionPlanner {
 public:
  AttentionPlanner(const Gpu& gpu, const Tuning& tuning, const AttentionShape& shape);

  /// Whether decodes of one row go to the kernel for prefills too, which leaves their keys whole.
  /// That is all the determinism that split heads have.
  bool tiles_every_span() const { return is_deterministic_ && shape_.head_dim == kSplitHead; }

  // These depend on the step's scalars alone.
  SpanKernel span_kernel(const Step& step) const;
  DecodeGrid decode_grid(const Step& step) const;
  /// The slots of each partial of the step's decodes. No unit has more queries.
  int partial_slots(const Step& step) const;
  // For any step of up to `rows` rows: the most partials of decodes, and the most slots in use.
  int most_partials(int rows) const;
  int most_slots(int rows) const;
  std::size_t plan_bytes(const StepLimits& limits) const;
  /// Throws Error if the plan has too little room, or a span is beyond the step's scalars.
  void write(std::span<const SequenceSpan> sequences, const Step& step,
             std::span<std::byte> plan) const;

 private:
  /// For any step of up to `rows` rows.
  int most_decode_blocks(int rows) const;
  std::vector<DecodeShare> share_out(std::span<const DecodeSequence> decodes,
                                     const Step& step) const;

  AttentionShape shape_;
  Gpu gpu_;
  int bundles_;
  /// Those of the widest bundle.
  int heads_;
  bool is_deterministic_;
  int forced_split_;
  int forced_blocks_;
  int forced_warps_;
  int span_queries_;
  std::optional<SparsePlanner> sparse_;
};

}  // namespace sailfin::cuda
