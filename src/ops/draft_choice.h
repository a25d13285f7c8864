#pragma once

// From a drafter's logits to its drafts. Whatever the numbers, NaN too, these give valid tokens.

#include <cmath>
#include <cstdint>

#include "ops/column_slice.h"
#include "ops/weights.h"

namespace sailfin {

inline constexpr std::int32_t kMostCandidates = 32;

/// Finds each row's best tokens, the best first, and the lowest id first among equals.
struct TopTokensArgs {
  /// float32
  ColumnSlice logits;
  /// float32. It is added to the logits, if it has data.
  Matrix bias;
  /// At most kMostCandidates, and at most half of the logits of a row.
  std::int32_t count = 1;
  /// Unless it is null, a column plus its entry is the token.
  const std::int32_t* token_offsets = nullptr;
  // [rows][count]. The scores may be null.
  std::int32_t* tokens = nullptr;
  float* scores = nullptr;
};

/// DFlash2's walk through the rows of each block, from `first_row` on. Each takes the candidate c
/// with the most score(c) + sum of predecessors[token before] * hidden[row] * successors[c].
struct SelectDraftsArgs {
  /// As the op that found the candidates had them.
  TopTokensArgs candidates;
  std::int32_t block_rows = 0;
  std::int32_t first_row = 0;
  /// For each block, the token before its first draft.
  const std::int32_t* anchors = nullptr;
  Matrix hidden;
  // As EmbedArgs::table, and as wide as `hidden`.
  const Weight* predecessors = nullptr;
  const Weight* successors = nullptr;
  /// One for each row. Those before a block's `first_row` are left.
  std::int32_t* drafts = nullptr;
};

/// The gates of DSpark's Markov head. If `gates` is as wide as `state`:
///
///   output = sigmoid(gates) * state
///
/// Otherwise it is [keep | candidate | out]:
///
///   state = sigmoid(keep) * state + (1 - sigmoid(keep)) * tanh(candidate);  output = tanh(out)
struct GateMarkovArgs {
  Matrix gates;
  Matrix state;
  Matrix output;
};

template <typename T>
SAILFIN_HOST_DEVICE inline void gate_markov_value(const GateMarkovArgs& args, int row, int column) {
  const std::int64_t width = args.state.columns;
  const T* const gates = static_cast<const T*>(args.gates.data) + row * args.gates.columns + column;
  T& state = static_cast<T*>(args.state.data)[row * width + column];
  T& output = static_cast<T*>(args.output.data)[row * width + column];
  const float keep = 1 / (1 + expf(-static_cast<float>(gates[0])));
  const float kept = keep * static_cast<float>(state);
  if (args.gates.columns == width) {
    output = static_cast<T>(kept);
  } else {
    state = static_cast<T>(kept + (1 - keep) * tanhf(static_cast<float>(gates[width])));
    output = static_cast<T>(tanhf(static_cast<float>(gates[2 * width])));
  }
}

}  // namespace sailfin
