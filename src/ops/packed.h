#pragma once

// Ops on whole sequences that lie end to end, without padding and without a cache: the texts of an
// embedding model, or the images of a vision tower. They need no plan and no room in a workspace.

#include <cstdint>

#include "core/matrix.h"
#include "ops/weights.h"

namespace sailfin {

/// Together they cover all rows of an op's input. None is empty.
struct PackedSequences {
  /// On the device: the first row of each, and then the number of rows.
  const std::int32_t* starts = nullptr;
  std::int32_t count = 0;
};

/// Describes rows of [queries | keys | values]. See Planner::check_packed_support.
struct PackedHeads {
  std::int32_t query_heads = 0;
  std::int32_t kv_heads = 0;
  std::int32_t head_dim = 0;
};

/// In place: normalizes each head that has a norm, and then rotates the queries and keys.
struct RotateHeadsArgs {
  Matrix qkv;
  PackedHeads heads;
  /// Without a scale, no norm.
  RmsNorm query_norm;
  RmsNorm key_norm;
  RmsNorm value_norm;
  /// [positions][head_dim]: the cosines of a position's head_dim / 2 angles, then their sines.
  /// Angle i turns the pair of elements i and i + head_dim / 2.
  const float* rotations = nullptr;
  /// Of each row. Null means the row's own index.
  const std::int32_t* positions = nullptr;
};

/// Softmax attention within each sequence. Query head h uses KV head h / (query_heads / kv_heads).
/// Whatever a sequence holds, NaN too, it affects no other.
struct PackedAttentionArgs {
  Matrix qkv;
  PackedHeads heads;
  PackedSequences sequences;
  /// Multiplies the scores. It is positive, and usually head_dim^-0.5.
  float scale = 0;
  /// Whether a row sees only itself and the rows before it.
  bool is_causal = false;
  /// [rows][query_heads * head_dim]
  Matrix output;
};

enum class Pooling : std::uint8_t { kFirst, kLast, kMean, kMax };

/// Makes one row of each sequence.
struct PoolRowsArgs {
  Matrix input;
  PackedSequences sequences;
  /// For each sequence, or null: how many of its first rows to leave out. At least one remains.
  const std::int32_t* skipped = nullptr;
  Pooling pooling = Pooling::kMean;
  /// [sequences][columns], in float32 or in the input's type.
  Matrix output;
};

}  // namespace sailfin
