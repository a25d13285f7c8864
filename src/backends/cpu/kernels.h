#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/packed_weight.h"
#include "core/math.h"
#include "core/matrix.h"
#include "ops/add_layer_norm.h"
#include "ops/linear_gelu.h"
#include "ops/step.h"
#include "ops/weights.h"

// The vector code, which runs on one thread. The ops divide their work into calls of it.

namespace sailfin::cpu {

inline constexpr int kMaxLanes = 16;
inline constexpr int kMaxTileRows = 12;

/// A tile is the left side of a product: a few rows of floats, stored as [run][row][kRunLength]
/// so that one pointer and constant offsets reach them all.
inline constexpr int kRunLength = 16;

constexpr std::int64_t tile_index(int rows, int row, std::int64_t column) {
  const auto place = static_cast<std::uint64_t>(column);
  return (place / kRunLength * rows + row) * kRunLength + place % kRunLength;
}

/// The size of the parts when `total` is cut evenly into as few as possible of at most `limit`.
constexpr std::int64_t even_part(std::int64_t total, std::int64_t limit) {
  return ceil_div(total, ceil_div(total, limit));
}

/// A weight is packed in chunks of so many columns, which stay in the first-level cache.
inline constexpr std::int64_t kChunkColumns = 256;

/// Some rows of a linear layer's input, times some panels of its weight.
struct LinearBlock {
  Matrix input;
  Matrix output;
  const PanelWeight* weight = nullptr;
  std::int64_t first_panel = 0;
  std::int64_t end_panel = 0;
  /// How many columns of the input to take at a time. A multiple of kRunLength.
  std::int64_t depth = 0;
  /// Scratch for rows * depth floats.
  float* tiles = nullptr;
  /// Scratch for two vectors per row and panel.
  float* sums = nullptr;
  /// Added beside the bias: [row][row of the weight], or null.
  const float* terms = nullptr;
};

/// Keys are taken in segments that start at the multiples of this, whatever else is in the step.
inline constexpr int kSegmentKeys = 256;

struct KeyRange {
  int begin = 0;
  int end = 0;
};

/// Queries of one sequence that share a KV head.
struct QueryTile {
  AttentionShape shape;
  LayerCache cache;
  const std::int32_t* pages = nullptr;
  int kv_head = 0;
  int rows = 0;
  /// A tile of `rows` by head_dim.
  const float* queries = nullptr;
  /// The positions that each row sees. Neither bound falls from one row to the next.
  std::array<KeyRange, kMaxTileRows> visible;
};

/// For each row of a tile, a score for each of the sequence's blocks of keys.
struct BlockScores {
  float* values = nullptr;
  std::int64_t stride = 0;
  int block_size = 0;
};

/// One query's attention over some of its keys is a row of floats, the "partial result": the
/// values weighted by exp(score - largest), padding, the largest score, and the weights' sum.
struct PartialLayout {
  explicit constexpr PartialLayout(int head_dim)
      : largest(round_up(head_dim, 2 * kMaxLanes)),
        weight_sum(largest + 1),
        stride(largest + kMaxLanes) {}

  int largest;
  int weight_sum;
  int stride;
};

/// One row of one head of Gated DeltaNet, after the convolution and the norms.
struct DeltaRow {
  int key_dim = 0;
  int value_dim = 0;
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;
  float decay = 0;
  float beta = 0;
};

struct Kernels {
  /// The instruction set.
  const char* name;
  /// The floats in a vector.
  int lanes;
  /// The most rows of a tile, as the number of registers allows.
  int tile_rows;

  /// Writes `columns` columns of a panel, from 2 * lanes rows that lie kChunkColumns apart.
  void (*transpose_chunk)(const void* chunk, DType type, std::int64_t columns, void* panel);

  /// Fills one row of a tile that has `rows` of them.
  void (*copy_to_tile)(const float* source, std::int64_t count, int rows, int row, float* tile);

  void (*multiply_block)(const LinearBlock& block);

  /// Writes the products of `input` with the kSliceRank rows of `a`, which are as long.
  void (*shrink)(const float* a, const float* input, std::int64_t count, float* output);
  /// Adds each of the kSliceRank rows of `b`, times that value of `shrunk`.
  void (*expand)(const float* b, std::int64_t stride, const float* shrunk, std::int64_t count,
                 float* sums);

  /// Writes each row's partial result for those of `keys` that it sees. They lie in one segment.
  void (*attend_segment)(const QueryTile& tile, KeyRange keys, float* partials);
  /// Folds each row's partial result into that row of `totals`.
  void (*merge_partials)(const float* partials, int rows, int head_dim, float* totals);
  /// Raises each block's score to the largest product of the row with one of those keys in it.
  /// No score becomes NaN.
  void (*score_blocks)(const QueryTile& tile, KeyRange keys, const BlockScores& scores);

  void (*add)(const float* addend, std::int64_t count, float* sum);
  void (*scale)(const float* input, std::int64_t count, float factor, float* output);
  /// The output may be the input.
  void (*normalize)(const float* input, std::int64_t count, const RmsNorm& norm, float* output);
  void (*standardize)(const float* input, std::int64_t count, const LayerNorm& norm, float* output);
  void (*apply_gelu)(Gelu gelu, std::int64_t count, float* values);
  /// `rotation` is one position's cosines and sines, for the first `width` elements of the head.
  void (*rotate)(const float* rotation, int width, float* head);
  /// Multiplies each value by its gate's sigmoid. The gates may be the values.
  void (*gate)(const float* gates, std::int64_t count, float* values);
  /// As Ops::gate_values.
  void (*gate_values)(const Gating& gating, const float* values, std::int64_t count, float* gates);
  /// Takes the row into a state of [key_dim][value_dim], and writes what its query then reads.
  void (*apply_delta_rule)(const DeltaRow& row, float* state, float* output);

  /// NaN if any value is.
  float (*largest)(std::span<const float> values);
  /// Writes exp((value - largest) / temperature) for each value, and returns the sum.
  double (*exponentiate)(std::span<const float> values, float largest, float temperature,
                         float* output);
};

/// Those of the best instruction set that this processor has.
const Kernels& best_kernels();

}  // namespace sailfin::cpu
