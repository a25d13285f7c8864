#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/matrix.h"
#include "models/model.h"

namespace sailfin {

/// What flows between the ops of a forward pass, one row for each token. All layers share it.
struct Activations {
  Matrix residual;
  /// The input of a sublayer, and in the end that of the head.
  Matrix normed;
  /// A sublayer's output, until it joins the residual.
  Matrix partial;
  Matrix attended;
  // These two are as wide as any layer needs them. See narrowed().
  Matrix qkv;
  Matrix gated;
  /// As SelectBlocksArgs::selection, of the last layer that selected.
  Matrix selection;

  Activations slice(std::int64_t first_row, std::int64_t count) const;
};

/// Shorter rows at the start of the same memory.
inline Matrix narrowed(const Matrix& matrix, std::int64_t columns) {
  return {matrix.data, matrix.type, matrix.rows, columns};
}

/// What a layer with experts works on: the tokens of all DP ranks, end to end. With one DP rank, it
/// has only the logits.
struct GatheredTokens {
  Matrix hidden;
  /// float32, with a column for each expert.
  Matrix logits;
  Matrix partials;
  SharedTokens tokens;
  /// The rows of this rank's DP rank.
  Range own;

  /// The same memory from `first_row` on, with `rows` for each DP rank.
  GatheredTokens slice(std::int64_t first_row, std::span<const std::int32_t> rows,
                       int dp_rank) const;
  Matrix own_rows(const Matrix& matrix) const { return matrix.slice(own.first, own.count); }
};

/// The memory of a model's activations and logits, for the largest step.
class ActivationBuffers {
 public:
  /// Attention leaves padding rows unwritten, and they must be finite, so they start as zeros.
  ActivationBuffers(const ModelSpec& config, const ModelOptions& options);

  static std::size_t bytes(const ModelSpec& config, const ModelOptions& options);

  Activations tokens;
  GatheredTokens gathered;
  /// The rows of `tokens.normed` whose logits are wanted.
  Matrix chosen;
  /// This rank's columns of the logits, if others have the rest.
  Matrix logit_share;
  /// Only the first TP rank has rows.
  Matrix logits;

 private:
  ActivationBuffers() = default;
  /// Places the matrices from `start` on, which may be null. Returns the size of them all.
  std::size_t lay_out(const ModelSpec& config, const ModelOptions& options, std::byte* start);

  Buffer memory_;
};

}  // namespace sailfin
