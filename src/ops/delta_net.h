#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/math.h"
#include "core/matrix.h"
#include "ops/state.h"
#include "ops/step.h"
#include "ops/weights.h"

namespace sailfin {

struct DeltaNetShape {
  std::int32_t key_heads = 0;
  /// A multiple of the key heads. Value head j uses key head j / (value_heads / key_heads).
  std::int32_t value_heads = 0;
  std::int32_t key_dim = 0;
  std::int32_t value_dim = 0;
  /// Of the convolution.
  std::int32_t taps = 0;
  /// See StateSpan. It is at most 1 + kMostDrafts.
  std::int32_t undo_rows = 1;

  /// Those of the queries, keys and values together.
  SAILFIN_HOST_DEVICE std::int32_t channels() const {
    return 2 * key_heads * key_dim + value_heads * value_dim;
  }
  bool operator==(const DeltaNetShape&) const = default;
};

/// A layer's part of a state: a float32 matrix for each value head, and then a log for each.
///
/// A matrix cannot be rewound, so it stays behind the rows that may be taken back. The log says how
/// many tokens it has taken in, and keeps the inputs of the rows from taps - 1 before that on. The
/// next span first takes in those that lie before its own position. Each head logs its own copy of
/// the query and key, so that heads never wait for each other.
struct DeltaNetLayout {
  /// Even without drafts, so that a GPU need write the matrix only in every fourth step.
  static constexpr std::int32_t kLeastLoggedRows = 4;
  /// Of the length at the start of a log, with its padding. Rows are multiples of it.
  static constexpr std::int32_t kHeaderBytes = 16;

  /// `type` is Planner::activation_type().
  DeltaNetLayout(const DeltaNetShape& shape, DType type)
      : logged_rows(std::max(shape.undo_rows, kLeastLoggedRows)),
        matrix_bytes(static_cast<std::int32_t>(sizeof(float)) * shape.key_dim * shape.value_dim),
        row_bytes(round_up(
            static_cast<std::int32_t>(size_of(type)) * (2 * shape.key_dim + shape.value_dim + 2),
            kHeaderBytes)),
        log_bytes(kHeaderBytes + (shape.taps - 1 + logged_rows) * row_bytes),
        heads(shape.value_heads) {}

  // Offsets, as StateMemory takes them.
  SAILFIN_HOST_DEVICE std::int64_t matrix_of(std::int64_t head) const {
    return head * matrix_bytes;
  }
  SAILFIN_HOST_DEVICE std::int64_t log_of(std::int64_t head) const {
    return matrix_of(heads) + head * log_bytes;
  }
  /// The size of the layer's part.
  std::int64_t bytes() const { return log_of(heads); }

  /// The most rows that a matrix is behind.
  std::int32_t logged_rows;
  /// The order within a matrix is the back end's own.
  std::int32_t matrix_bytes;
  /// A row is [query | key | value | b | a].
  std::int32_t row_bytes;
  std::int32_t log_bytes;
  std::int32_t heads;
};

/// Gated DeltaNet, from the input projections to the input of the output projection:
///
///   q, k, v = silu(causal depthwise convolution of the row's channels)
///   k /= sqrt(|k|^2 + 1e-6), the same for q, and q /= sqrt(key_dim)
///   S *= exp(-exp(a_log) * softplus(a + dt_bias))
///   S += k (sigmoid(b) * (v - S^T k))^T
///   output = norm(S^T q) * silu(z)
///
/// On a CPU, and on a deterministic GPU, a row's bits do not depend on how its sequence was cut
/// into spans. A row that is not finite spoils no earlier row or snapshot. Rows that are in no span
/// are left as they are in the output.
struct DeltaNetArgs {
  static constexpr float kLengthEpsilon = 1e-6F;

  /// Each row is [all q | all k | all v | all z], and may go on.
  Matrix qkvz;
  /// Each row has [all b | all a] from `first_ba_column` on. It may be the same matrix.
  Matrix ba;
  std::int32_t first_ba_column = 0;
  DeltaNetShape shape;
  /// [channels][taps]. The last tap is for the row itself.
  const float* convolution = nullptr;
  // One for each value head.
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  /// Over each head's value_dim.
  RmsNorm norm;
  /// Whether sigmoid(z) stands for silu(z).
  bool has_sigmoid_gate = false;
  /// Only its scalars and positions are read.
  Step step;
  /// A copy on the device of what Planner::plan_states wrote for this step.
  const std::byte* plan = nullptr;
  StateMemory states;
  /// The lists of pages that the spans name. Like the plan, it is written before the step.
  const std::int32_t* state_pages = nullptr;
  /// [rows][value_heads * value_dim]
  Matrix output;
};

}  // namespace sailfin
