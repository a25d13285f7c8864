#pragma once

// Ops that take each row on its own.

#include <cstdint>

#include "backends/cuda/moe/combination.h"
#include "backends/cuda/plans/op_limits.h"
#include "backends/cuda/queue.h"
#include "backends/cuda/weights/packed_weight.h"
#include "ops/add_norm.h"
#include "ops/attention.h"
#include "ops/cap_logits.h"
#include "ops/embed.h"
#include "ops/gate_rows.h"
#include "ops/gate_values.h"
#include "ops/gather_rows.h"
#include "ops/rope_cache.h"
#include "ops/sandwich_norm.h"

namespace sailfin::cuda {

inline constexpr int kWidestCombiningNorm = 8192;

/// An Activation in FP8, as a kernel sees it.
struct Fp8Rows {
  Matrix codes;
  float* scales = nullptr;
  const float* fixed_scales = nullptr;
};

/// Without data if the activation is plain.
inline Fp8Rows as_fp8_rows(const Activation& activation) {
  if (!activation.format().is_fp8) return {};
  return {activation.codes(), activation.scales(), activation.format().fixed_scale};
}

/// Rows of a matrix, on their way to a product.
struct RowList {
  Matrix matrix;
  std::int64_t count = 0;
  /// Null means the first `count`.
  const std::int32_t* indices = nullptr;
  /// The expert that each row is for. Null means the first.
  const std::int32_t* experts = nullptr;
  /// On the device: how many of the `count` are needed. Null means all.
  const std::int32_t* used = nullptr;
  /// A guess at that.
  std::int64_t likely_used = 0;

  /// For a kernel whose blocks take turns at the rows that are used.
  unsigned blocks() const { return used == nullptr ? count : likely_used; }
};

/// output[i] = input.matrix[input.indices[i]], or zeros if it has no such row.
void launch_copy_rows(const Queue& queue, const RowList& input, const Matrix& output);
/// `parts` are the terms of a pending partial, and otherwise empty. Throws Error beyond
/// kWidestNorm.
void launch_add_norm(const Queue& queue, const AddNormArgs& args, const Combination& parts);
/// The same up to kWidestSandwichNorm.
void launch_sandwich_norm(const Queue& queue, const SandwichNormArgs& args,
                          const Combination& parts);
void launch_quantize_rows(const Queue& queue, const RowList& input, const Fp8Rows& output);
/// output[row][k] = input[row][orders[expert][k]], or zero for kPaddingColumn.
void launch_permute_columns(const Queue& queue, const RowList& input, const std::int32_t* orders,
                            const Matrix& output);
void launch_rope_cache(const Queue& queue, const RopeCacheArgs& args);
/// After the attention itself.
void launch_gate_attention(const Queue& queue, const AttentionArgs& args);
void launch_gate_rows(const Queue& queue, const GateRowsArgs& args);
void launch_embed(const Queue& queue, const EmbedArgs& args, const Matrix& table);
void launch_gate_values(const Queue& queue, const GateValuesArgs& args);
void launch_cap_logits(const Queue& queue, const CapLogitsArgs& args);

/// For a weight that needs_prepared_input().
inline void prepare_rows(const Queue& queue, const PackedWeight& weight, const RowList& input,
                         const Matrix& output) {
  if (is_fp8(weight.operands))
    return launch_quantize_rows(queue, input, as_fp8_rows({output, weight.input_format()}));
  launch_permute_columns(queue, input, view_of<std::int32_t>(weight.permutation), output);
}

}  // namespace sailfin::cuda
