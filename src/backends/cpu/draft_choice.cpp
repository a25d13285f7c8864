#include <algorithm>
#include <array>
#include <vector>

#include "backends/cpu/operations.h"
#include "backends/cpu/packed_weight.h"

namespace sailfin::cpu {

void top_tokens(const Processor& processor, const TopTokensArgs& args) {
  const auto width = static_cast<std::int32_t>(args.logits.count);
  for_rows(processor.pool, {0, args.logits.matrix.rows}, width, [&](std::int64_t row) {
    const float* const logits = args.logits.row<float>(row);
    const float* const bias = args.bias.data == nullptr ? nullptr : row_of(args.bias, row);
    std::int32_t* const tokens = args.tokens + row * args.count;
    std::array<float, kMostCandidates> scores = {};
    for (std::int32_t column = 0; column < width; ++column) {
      const float score = logits[column] + (bias == nullptr ? 0 : bias[column]);
      if (column >= args.count && !(score > scores[args.count - 1])) continue;
      int place = std::min(column, args.count - 1);
      for (; place > 0 && score > scores[place - 1]; --place) {
        scores[place] = scores[place - 1];
        tokens[place] = tokens[place - 1];
      }
      scores[place] = score;
      tokens[place] = column + (args.token_offsets == nullptr ? 0 : args.token_offsets[column]);
    }
    if (args.scores != nullptr)
      std::copy_n(scores.begin(), args.count, args.scores + row * args.count);
  });
}

void select_drafts(const Processor& processor, const SelectDraftsArgs& args) {
  const TopTokensArgs& candidates = args.candidates;
  processor.pool.run(args.hidden.rows / args.block_rows, [&](std::int64_t block, int /*thread*/) {
    std::vector<float> before(args.hidden.columns);
    std::vector<float> after(args.hidden.columns);
    std::int32_t previous = args.anchors[block];
    for (int index = args.first_row; index < args.block_rows; ++index) {
      const std::int64_t row = block * args.block_rows + index;
      const float* const hidden = row_of(args.hidden, row);
      static_cast<const PackedWeight*>(args.predecessors)->read_row(previous, before.data());
      float best = 0;
      for (int place = 0; place < candidates.count; ++place) {
        const std::int32_t token = candidates.tokens[row * candidates.count + place];
        static_cast<const PackedWeight*>(args.successors)->read_row(token, after.data());
        float total = candidates.scores[row * candidates.count + place];
        for (std::size_t i = 0; i < after.size(); ++i) total += before[i] * hidden[i] * after[i];
        if (place > 0 && !(total > best)) continue;
        best = total;
        previous = token;
      }
      args.drafts[row] = previous;
    }
  });
}

void gate_markov(const GateMarkovArgs& args) {
  for (int row = 0; row < args.state.rows; ++row) {
    for (int column = 0; column < args.state.columns; ++column) {
      gate_markov_value<float>(args, row, column);
    }
  }
}

}  // namespace sailfin::cpu
