#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/matrix.h"
#include "models/model.h"

namespace sailfin {

/// Memory that a sublayer wants, with a row for each token of a step.
struct BufferNeed {
  std::string_view name;
  std::int64_t columns = 0;
  /// Unset means that of the activations.
  std::optional<DType> type;
  /// For an op that leaves padding rows unwritten, since they must be finite.
  bool starts_as_zeros = false;
  /// Whether it has only as many rows as the logits.
  bool is_for_logits = false;
};

/// What a sublayer got for a BufferNeed. See MicroBatch::rows_of().
struct RowBuffer {
  std::size_t index = 0;
  std::int64_t columns = 0;
};

/// Shorter rows at the start of the same memory.
inline Matrix narrowed(const Matrix& matrix, std::int64_t columns) {
  return {matrix.data, matrix.type, matrix.rows, columns};
}

/// The memory around the sublayers, with a row for each token and the model's width.
struct HiddenStates {
  Matrix residual;
  /// For MicroBatch::input, and in the end the input of the head.
  Matrix normed;
  /// For MicroBatch::output.
  Matrix partial;

  HiddenStates slice(std::int64_t first_row, std::int64_t count) const;
};

/// What a layer with experts works on: the tokens of all DP ranks, end to end. With one DP rank, it
/// has only the logits.
struct GatheredTokens {
  Matrix hidden;
  /// float32, with a column for each expert of the layer that has the most.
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

struct ModelNeeds;

/// The memory of a model's activations and logits, for the largest step.
class ActivationBuffers {
 public:
  ActivationBuffers(const ModelNeeds& needs, const ModelOptions& options);

  static std::size_t bytes(const ModelNeeds& needs, const ModelOptions& options);

  HiddenStates states;
  /// One for each of ModelNeeds::buffers.
  std::vector<Matrix> shared;
  GatheredTokens gathered;
  /// The rows of `states.normed` whose logits are wanted.
  Matrix chosen;
  /// This rank's columns of the logits, if others have the rest.
  Matrix logit_share;
  /// Only the first TP rank has rows.
  Matrix logits;

 private:
  ActivationBuffers() = default;
  /// Places the matrices from `start` on, which may be null. Returns the size of them all.
  std::size_t lay_out(const ModelNeeds& needs, const ModelOptions& options, std::byte* start);

  Buffer memory_;
};

}  // namespace sailfin
