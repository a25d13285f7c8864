#pragma once

#include <cstddef>
#include <cstdint>

#include "core/matrix.h"
#include "ops/step.h"

namespace sailfin {

/// In a selection: the row has no further block.
inline constexpr std::int32_t kNoBlock = -1;

/// Chooses blocks for each row and KV head, among those that start at or before the row's position.
/// A block's score is the largest product of that head's index query with one of its index keys up
/// to that position. The blocks that the shape always takes come first, and then the highest
/// scores, the lower block among equals. Any scores, NaN too, give valid blocks.
struct SelectBlocksArgs {
  /// As RopeCacheArgs left it.
  Matrix qkv;
  AttentionShape shape;
  Step step;
  /// As in AttentionArgs.
  const std::byte* plan = nullptr;
  LayerCache cache;
  /// [rows][kv_heads][sparse.blocks]: the blocks in rising order, and then kNoBlock. Padding rows
  /// may hold anything.
  std::int32_t* selection = nullptr;
};

/// Runs of a prefill's rows, such as an image's, in which each also sees the later ones. Each span
/// ends with the last key that its rows see, and has no slack.
struct WholeSpans {
  const SequenceSpan* spans = nullptr;
  std::int32_t count = 0;
  /// None has more.
  std::int32_t most_rows = 0;
};

/// Softmax attention of the queries in `qkv` over the cache, scaled by head_dim^-0.5.
/// Query head h uses KV head h / (query_heads / kv_heads). Padding rows of the output are left.
struct AttentionArgs {
  /// Its rows may go on with index heads or gates. For a latent shape they go on with a RoPE query
  /// for each head, and a score is the sum of the products with the latent and with the RoPE key.
  Matrix qkv;
  AttentionShape shape;
  Step step;
  /// A copy on the device of what Planner::plan_attention wrote for this step and shape.
  const std::byte* plan = nullptr;
  LayerCache cache;
  /// [rows][query_heads * head_dim]
  Matrix output;
  /// For a sparse shape: the only blocks that are read, as Ops::select_blocks wrote them for this
  /// step, in this layer or an earlier one.
  const std::int32_t* selection = nullptr;
  /// Whether each row of `qkv` ends in a gate for each value of the output, which is then
  /// multiplied by the gate's sigmoid.
  bool is_gated = false;
  /// For each query head, or null: the scaled score of one more key, whose value is zero. They
  /// never go with sparse attention.
  const float* sinks = nullptr;
  /// They never go with sparse attention, or with heads wider than 256.
  WholeSpans whole;
};

}  // namespace sailfin
