#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

using Integers = std::vector<std::int32_t>;

constexpr int kMostRows = 48;
constexpr int kWidest = 151'936;

class DraftChoiceTest : public OpTest {
 protected:
  Context context() {
    return bench().context({.limits = {kMostRows, kMostRows}, .vocab_size = kWidest});
  }

  /// Of the second row of each pair, with a bias and offsets. Coarse values make many ties.
  void check_top(int rows, int vocab_size, int count) {
    SCOPED_TRACE(::testing::Message() << count << " of " << rows << " x " << vocab_size);
    const HostMatrix logits =
        random().matrix(std::int64_t{2} * rows, vocab_size, DType::kBFloat16, 9);
    const HostMatrix bias = random().matrix(rows, vocab_size, DType::kBFloat16);
    Integers offsets(vocab_size);
    for (std::int32_t& offset : offsets) offset = random().integer(0, 5);
    const std::size_t size = std::size_t{1} * rows * count;
    const TopTokensArgs args = {
        .logits = ColumnSlice::of_blocks(bench().upload(logits, DType::kFloat32), 2, 1),
        .bias = bench().upload(bias, DType::kFloat32),
        .count = count,
        .token_offsets = bench().upload(offsets),
        .tokens = bench().poisoned<std::int32_t>(size),
        .scores = bench().poisoned<float>(size)};
    bench().ops().top_tokens(context(), args);

    Integers tokens;
    std::vector<float> scores;
    for (int row = 0; row < rows; ++row) {
      const auto score = [&](int id) { return logits.row(2 * row + 1)[id] + bias.row(row)[id]; };
      Integers ids(vocab_size);
      std::iota(ids.begin(), ids.end(), 0);
      std::ranges::stable_sort(ids, std::greater(), score);
      for (const int id : std::span(ids).first(count)) {
        tokens.push_back(id + offsets[id]);
        scores.push_back(score(id));
      }
    }
    EXPECT_EQ(bench().download(args.tokens, size), tokens);
    EXPECT_EQ(bench().download(args.scores, size), scores);
  }

  std::unique_ptr<Weight> table_of(const HostMatrix& values) {
    const std::vector<std::byte> bytes = encode(values.values, bench().type());
    return bench().ops().pack_weight(bench().stream(),
                                     {.parts = {{bytes.data(), bench().type(), values.rows}},
                                      .columns = values.columns,
                                      .type = bench().type()});
  }

  /// Small whole numbers, whose products and sums are exact in any order.
  HostMatrix whole_numbers(int rows, int columns) {
    HostMatrix matrix(rows, columns);
    for (float& value : matrix.values) value = static_cast<float>(random().integer(-3, 3));
    return matrix;
  }

  void check_selection(int blocks, int block_rows, int first_row, int count, int rank) {
    constexpr int kVocabSize = 300;
    const int rows = blocks * block_rows;
    const HostMatrix predecessors = whole_numbers(kVocabSize, rank);
    const HostMatrix successors = whole_numbers(kVocabSize, rank);
    const HostMatrix hidden = whole_numbers(rows, rank);
    Integers candidates;
    std::vector<float> scores;
    Integers anchors;
    Integers drafts(rows, -1);
    for (int row = 0; row < rows; ++row) {
      const int index = row % block_rows;
      if (index == 0) anchors.push_back(random().integer(0, kVocabSize - 1));
      const int before = index > first_row ? drafts[row - 1] : anchors.back();
      const Integers tokens = random().permutation(kVocabSize);
      float best = -INFINITY;
      for (int place = 0; place < count; ++place) {
        const int token = candidates.emplace_back(tokens[place]);
        // The fraction rules out ties.
        float total = scores.emplace_back(random().integer(-40, 40) + place / 64.0F);
        for (int i = 0; i < rank; ++i) {
          total += predecessors.row(before)[i] * hidden.row(row)[i] * successors.row(token)[i];
        }
        if (index >= first_row && total > best) drafts[row] = token;
        best = std::max(best, total);
      }
    }

    const auto before = table_of(predecessors);
    const auto after = table_of(successors);
    const SelectDraftsArgs args = {.candidates = {.count = count,
                                                  .tokens = bench().upload(candidates),
                                                  .scores = bench().upload(scores)},
                                   .block_rows = block_rows,
                                   .first_row = first_row,
                                   .anchors = bench().upload(anchors),
                                   .hidden = bench().upload(hidden, bench().activation_type()),
                                   .predecessors = before.get(),
                                   .successors = after.get(),
                                   .drafts = bench().upload(Integers(rows, -1))};
    bench().ops().select_drafts(context(), args);
    EXPECT_EQ(bench().download(args.drafts, rows), drafts);
  }
};

TEST_P(DraftChoiceTest, FindsTheBestTokensInOrder) {
  check_top(1, 2, 1);
  check_top(5, 64, kMostCandidates);
  check_top(kMostRows, 1003, 16);
  check_top(3, 4097, 1);
  check_top(2, kWidest, kMostCandidates);
}

TEST_P(DraftChoiceTest, FindsValidTokensAmongNaN) {
  constexpr int kVocabSize = 5000;
  for (const float value : {NAN, -NAN, INFINITY, -INFINITY}) {
    HostMatrix logits(1, kVocabSize);
    std::ranges::fill(logits.values, value);
    const TopTokensArgs args = {.logits = bench().upload(logits, DType::kFloat32),
                                .count = kMostCandidates,
                                .tokens = bench().poisoned<std::int32_t>(kMostCandidates)};
    bench().ops().top_tokens(context(), args);
    const auto [least, most] = std::ranges::minmax(bench().download(args.tokens, args.count));
    EXPECT_GE(least, 0) << value;
    EXPECT_LT(most, kVocabSize) << value;
  }
}

TEST_P(DraftChoiceTest, SelectsEachDraftAfterTheOneBefore) {
  check_selection(1, 8, 1, 16, 256);
  check_selection(9, 5, 0, 3, 8);
  check_selection(3, 16, 1, kMostCandidates, 264);
}

TEST_P(DraftChoiceTest, GatesAnEmbeddingOrAState) {
  constexpr int kRows = 3;
  constexpr int kRank = 136;
  const DType type = bench().activation_type();
  for (const int parts : {1, 3}) {
    const HostMatrix gates = random().matrix(kRows, std::int64_t{parts} * kRank, type, 4);
    const HostMatrix state = random().matrix(kRows, kRank, type);
    const GateMarkovArgs args = {bench().upload(gates, type), bench().upload(state, type),
                                 bench().poisoned(kRows, kRank, type)};
    bench().ops().gate_markov(context(), args);

    const HostMatrix new_state = bench().download(args.state);
    const HostMatrix output = bench().download(args.output);
    const auto near = [&](double value) {
      return Expected{value, rounding_error(type, value) + summation_error(16, 1)};
    };
    Comparison comparison;
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kRank; ++i) {
        const float* gate = gates.row(row) + i;
        const double keep = 1 / (1 + std::exp(-double{gate[0]}));
        const double old = state.row(row)[i];
        comparison.check(output, row, i,
                         near(parts == 1 ? keep * old : std::tanh(gate[kRank + kRank])));
        comparison.check(new_state, row, i,
                         near(parts == 1 ? old : keep * old + (1 - keep) * std::tanh(gate[kRank])));
      }
    }
  }
}

SAILFIN_ON_ALL_BACKENDS(DraftChoiceTest);

}  // namespace
}  // namespace sailfin::harness
