#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/mixed_layout.h"
#include "backends/cuda/plans/tuning.h"
#include "core/math.h"

namespace sailfin::cuda {

/// Tensor copies move boxes that are as wide as the swizzle.
inline constexpr int kBoxRowBytes = 128;
/// Eight rows of 128 bytes, in which vector v of row r lies at place v ^ r.
inline constexpr int kSwizzleAtomBytes = 1024;
/// The weight rows that one warp multiplies, and one warpgroup.
inline constexpr int kWarpRows = kStripRows;
inline constexpr int kGroupRows = 64;
inline constexpr int kMaxStages = 32;
inline constexpr int kMaxSplit = 8;
/// In tokens. Only mixed operands have the narrowest.
inline constexpr std::array kTileWidths = {8, 16, 32, 64, 96, 128, 192, 256};
inline constexpr int kNarrowestTile = kTileWidths.front();
inline constexpr int kWidestTile = kTileWidths.back();
/// For grouped products that are not mixed. It takes in a few more tokens than the widest, which
/// would otherwise load the expert's weights once more. Only a pair can load it.
inline constexpr int kStretchedTile = kWidestTile + 32;

/// Wide tiles leave through shared memory, kStagedTokens at a time, in padded rows.
inline constexpr int kStagedTokens = 32;
inline constexpr int kStagedRowBytes = kGroupRows * 2 + 16;
SAILFIN_HOST_DEVICE constexpr bool is_staged(int tile_tokens) { return tile_tokens >= 64; }
/// Two for each stage, and then either one for a split or the tiles that were claimed.
inline constexpr int kBarrierBytes = 2 * (kMaxStages + 1) * 8;

/// What a product multiplies.
enum class Operands : std::uint8_t {
  /// Both in 16 bits.
  kDense,
  /// Both in FP8, with a scale for each row of either.
  kFp8,
  /// The same, with a scale for each 8 rows by 128 columns of the weight.
  kFp8Blocks,
  /// A 16-bit input, and a weight in MixedLayout.
  kMixed,
};

constexpr bool is_fp8(Operands operands) {
  return operands == Operands::kFp8 || operands == Operands::kFp8Blocks;
}

/// Unpacking needs more warps to hide its latency, and narrow tiles leave registers for them.
constexpr int most_warpgroups(Operands operands, int tile_tokens) {
  return operands == Operands::kMixed && tile_tokens <= 64 ? 4 : 2;
}

/// Products with narrower tiles end too soon to gain by it.
SAILFIN_HOST_DEVICE constexpr bool can_claim_tiles(int tile_tokens) { return tile_tokens >= 128; }

/// For GemmPlan::scales_parts. Each takes a set of sums.
SAILFIN_HOST_DEVICE constexpr int overlapped_boxes(int tile_tokens) {
  return tile_tokens <= 32 ? 4 : (tile_tokens <= 64 ? 2 : 1);
}

/// Wider tiles are faster with a sorted copy. FP8 inputs are sorted as they are rounded.
constexpr bool can_gather(Operands operands, int tile_tokens) {
  return !is_fp8(operands) && tile_tokens <= (operands == Operands::kMixed ? 16 : 128);
}

/// What the host knows of a grouped product, whose segments only the device sees.
struct GroupedShape {
  /// Zero for a plain product.
  int tile_tokens = 0;
  // The likely numbers of experts with tokens and of segments, and the largest possible.
  std::int64_t experts = 1;
  std::int64_t segments = 0;
  std::int64_t most_segments = 0;
  /// The most tokens in a segment.
  int longest = 0;
  /// Whether the product gathers the rows of its input.
  bool gathers = false;

  auto operator<=>(const GroupedShape&) const = default;
};

/// [tokens][columns] times the transpose of [rows][columns].
struct GemmShape {
  std::int64_t tokens = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// Whether a bias or an activation follows that costs cuBLASLt a pass of its own.
  bool has_epilogue = false;
  Operands operands = Operands::kDense;
  /// As in MixedLayout.
  int record_bytes = 0;
  /// Whether parts of a sum can be added in the output: it has 16 bits, and no activation.
  bool is_additive = false;
  /// If it is grouped, `tokens` and `rows` are those of one segment and one expert.
  GroupedShape grouped;
  /// As in Context.
  bool is_contended = false;
  bool has_early_successor = false;

  constexpr bool is_grouped() const { return grouped.tile_tokens > 0; }
  auto operator<=>(const GemmShape&) const = default;
};

/// Whether cuBLASLt can run the product.
constexpr bool suits_cublas(const GemmShape& shape) {
  if (shape.is_grouped()) return false;
  return shape.operands == Operands::kDense ||
         (shape.operands == Operands::kFp8 && !shape.has_epilogue && shape.is_additive);
}

/// How the blocks of a split add up.
enum class Meeting : std::uint8_t {
  kInCluster,
  /// Through L2. That is slower, but large clusters cannot reach all multiprocessors.
  kInMemory,
  /// In the output, which rounds each part, in any order.
  kAtomic,
};

/// A launch of the wgmma kernel.
struct GemmPlan {
  /// A multiple of kWarpRows. One that fills no warpgroup spreads a weight over more blocks.
  int tile_rows = 0;
  int tile_tokens = 0;
  /// The blocks that divide the columns of a tile. Above 1, a block has one tile.
  int split = 1;
  /// The blocks of a cluster, 1 or 2, that load the tokens together for adjacent rows.
  int pair = 1;
  /// The sets of warpgroups that divide the boxes of a stage. Above 1, a block has one tile.
  int slices = 1;
  Meeting meeting = Meeting::kInCluster;
  /// As in GemmShape.
  Operands operands = Operands::kDense;
  int record_bytes = 0;
  /// A stage is this many boxes deep.
  int boxes = 1;
  int stages = 0;
  int blocks = 0;
  /// Tiles are walked in bands of this many token tiles, which stay in L2 while the rows pass.
  int band = 1;
  /// The next kernel may start when this many stages are left to load.
  int lead = 0;
  /// Whether few tiles share a weight, so that L2 should not keep it.
  bool reads_once = false;
  /// Whether teams claim their tiles from a counter as they go, so that one that starts late holds
  /// up nobody. Otherwise they take turns.
  bool claims_tiles = false;
  /// Whether each box of a narrow tile has sums of its own, which are then scaled. Block FP8 so
  /// multiplies several at once, and 4 bits with zero points unpack faster. It changes the
  /// rounding.
  bool scales_parts = false;

  /// In one slice.
  constexpr int groups() const { return ceil_div(tile_rows, kGroupRows); }
  constexpr int team_blocks() const { return split * pair; }
  constexpr int cluster_blocks() const {
    return meeting == Meeting::kInCluster ? team_blocks() : pair;
  }
  /// Of a pair's rows.
  constexpr std::int64_t row_tiles(const GemmShape& shape) const {
    return ceil_div(shape.rows, tile_rows * pair);
  }
  constexpr std::int64_t tiles(const GemmShape& shape) const {
    return row_tiles(shape) *
           (shape.is_grouped() ? shape.grouped.segments : ceil_div(shape.tokens, tile_tokens));
  }
  constexpr int box_columns() const { return operands == Operands::kDense ? 64 : 128; }
  /// The stages that make up all the columns.
  constexpr int depth(const GemmShape& shape) const {
    return ceil_div(shape.columns, std::int64_t{boxes} * box_columns());
  }
  constexpr int weight_bytes(int rows) const {
    return operands == Operands::kMixed ? rows / kStripRows * record_bytes : rows * kBoxRowBytes;
  }
  constexpr int input_bytes(int tokens) const {
    return tokens * kBoxRowBytes * (operands == Operands::kMixed ? 2 : 1);
  }
  /// A stage holds its boxes of the weight, and from here on those of the input.
  constexpr int input_offset() const {
    return round_up(boxes * weight_bytes(tile_rows), kSwizzleAtomBytes);
  }
  constexpr int stage_bytes() const { return input_offset() + boxes * input_bytes(tile_tokens); }
  constexpr int ring_bytes() const { return stages * stage_bytes(); }
  /// After the ring: its barriers, and either two staging buffers for each warpgroup or room for
  /// the unused rows that a warpgroup reads beyond the last box.
  constexpr int trailer_bytes() const {
    return kBarrierBytes + (is_staged(tile_tokens)
                                ? 2 * groups() * kStagedTokens * kStagedRowBytes
                                : weight_bytes(groups() * kGroupRows - tile_rows));
  }
  /// A tile's sums for eight tokens.
  constexpr int octet_bytes() const { return groups() * kGroupRows * 8 * 4; }
  /// What the blocks of a split send to one of them.
  constexpr int inbox_bytes() const { return round_up(tile_tokens / 8, split) * octet_bytes(); }
  constexpr bool splits_in_cluster() const { return split > 1 && meeting == Meeting::kInCluster; }
  /// A small inbox follows the trailer. Any other is the ring, so senders must wait until it is
  /// free.
  constexpr bool has_own_inbox() const {
    return splits_in_cluster() && pair == 1 && inbox_bytes() <= 32 * 1024;
  }
  constexpr int shared_bytes() const {
    return ring_bytes() + trailer_bytes() + (has_own_inbox() ? inbox_bytes() : 0);
  }
};

/// The launch that should be fastest, or none if cuBLASLt should be.
std::optional<GemmPlan> plan_gemm(const Gpu& gpu, const Tuning& tuning, const GemmShape& shape);

}  // namespace sailfin::cuda
