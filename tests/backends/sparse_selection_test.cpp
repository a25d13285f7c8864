#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "backends/selection_runner.h"
#include "backends/sparse_test.h"

namespace sailfin::harness {
namespace {

constexpr AttentionShape kNarrow = {
    .query_heads = 6, .kv_heads = 3, .head_dim = 64, .page_size = 16, .sparse = kFewBlocks};
constexpr AttentionShape kWide = {
    .query_heads = 4, .kv_heads = 1, .head_dim = 128, .page_size = 128, .sparse = kFewBlocks};
constexpr AttentionShape kReal = {
    .query_heads = 64, .kv_heads = 4, .head_dim = 128, .page_size = 128, .sparse = kRealSparsity};

const std::vector<Chunk> kMixedStep = {{0, 899, 900}, {1, 0, 37},    {2, 0, 1},
                                       {3, 639, 641}, {4, 640, 641}, {5, 700, 790}};

/// Gives each element of the index queries or keys. Unset means uniform in +-1.
using Draw = std::function<float()>;

struct Variation {
  int padding_rows = 0;
  Draw query;
  Draw key;
  bool is_exact = false;
  std::optional<Fp8Scales> fp8;
};

class SparseSelectionTest : public SparseTest {
 protected:
  void check(const AttentionShape& shape, const std::vector<Chunk>& chunks,
             const Variation& variation = {}) {
    SCOPED_TRACE(describe(shape, chunks));
    std::optional<PagedCache> cache = cache_for(shape, chunks, variation.fp8);
    if (!cache) return;
    HostMatrix queries =
        random().matrix(count_rows(chunks), cache->keys(0).columns, bench().type());
    redraw(queries, variation.query);
    for (const Chunk& chunk : chunks) redraw(cache->index_keys(chunk.sequence), variation.key);
    cache->poison_around(chunks);
    cache->fill();
    SelectionRunner(bench(), random(), *cache, limits_for(chunks, variation.padding_rows),
                    {.is_exact = variation.is_exact})
        .run_and_check(chunks, queries);
  }

  void check_both_widths(const std::vector<Chunk>& chunks, const Variation& variation = {},
                         const SparseShape& sparse = kFewBlocks) {
    for (AttentionShape shape : {kNarrow, kWide}) {
      shape.sparse = sparse;
      check(shape, chunks, variation);
    }
  }

 private:
  void redraw(HostMatrix& matrix, const Draw& draw) {
    if (!draw) return;
    std::ranges::generate(matrix.values, draw);
    round_to(bench().type(), matrix.values);
  }
};

TEST_P(SparseSelectionTest, DecodesAtTheEdgesOfBlocks) {
  check_both_widths(decode_chunks({1, 127, 128, 129, 384, 385, 511, 512, 513, 1024, 1025}));
}

TEST_P(SparseSelectionTest, DecodesOneLongSequenceAmongManyShort) {
  std::vector<int> lengths(70);
  for (int& length : lengths) length = random().integer(1, 40);
  lengths[23] = 4300;
  check_both_widths(decode_chunks(lengths));
}

TEST_P(SparseSelectionTest, DecodesSeveralRowsWithSlack) {
  check_both_widths(kSlackStep, {.padding_rows = 2});
  check_both_widths(kSlackStep, {}, {.blocks = 1, .block_size = 128});
}

TEST_P(SparseSelectionTest, ChoosesAmongHundredsOfBlocks) {
  check({1, 1, 64, 64, 0, kRealSparsity}, {{0, 33'260, 33'300}});
  check({1, 1, 64, 64, 0, kRealSparsity}, decode_chunks({33'001}));
}

TEST_P(SparseSelectionTest, ChoosesDozensOfBlocks) {
  for (const int blocks : {32, 33, 70})
    check({1, 1, 64, 64, 0, {blocks, 16, 1, 2}}, {{0, 1990, 2000}});
}

TEST_P(SparseSelectionTest, ScoresAFewRowsAtATime) {
  if (bench().takes_any_shape()) GTEST_SKIP() << "only a GPU has slices";
  for (const char* tuning : {"sparse_scored=1", "sparse_scored=41,sparse_units=25"}) {
    SCOPED_TRACE(tuning);
    tune(tuning);
    check_both_widths(kMixedStep, {.padding_rows = 2});
    check_both_widths(kSlackStep);
    check({11, 11, 64, 32, 0, kFewBlocks}, kMixedStep);
  }
}

TEST_P(SparseSelectionTest, PrefillsWholePrompts) {
  check_both_widths({{0, 0, 2}, {1, 0, 129}, {2, 0, 700}});
}

TEST_P(SparseSelectionTest, PrefillsAfterALongPrefix) {
  check_both_widths({{0, 2500, 2700}, {1, 1023, 1026}});
}

TEST_P(SparseSelectionTest, ServesTheRealShape) {
  const std::vector<Chunk> chunks = {{0, 4199, 4200}, {1, 2040, 2190}, {2, 0, 5}};
  check(kReal, chunks, {.padding_rows = 3});
  check({16, 1, 128, 128, 0, kRealSparsity}, {{0, 4000, 4140}, {1, 2048, 2049}, {2, 2047, 2048}});
}

TEST_P(SparseSelectionTest, TakesAnyNumberOfHeads) {
  for (const int heads : {2, 4, 8}) check({heads, heads, 64, 32, 0, kFewBlocks}, kMixedStep);
}

TEST_P(SparseSelectionTest, TakesEveryPageSize) {
  for (AttentionShape shape = kWide; const int page_size : {16, 32, 64, 256}) {
    shape.page_size = page_size;
    check(shape, kMixedStep);
  }
}

TEST_P(SparseSelectionTest, TakesOtherBlockSizes) {
  for (const int block_size : {1, 4, 16, 32, 64, 256}) {
    check_both_widths(kMixedStep, {}, {.blocks = 3, .block_size = block_size, .local_blocks = 1});
  }
  check({1, 1, 64, 16, 0, {.blocks = 2, .block_size = 2048}}, {{0, 8190, 8200}});
}

TEST_P(SparseSelectionTest, TakesAnyEvenHeadSize) {
  for (const int head_dim : {2, 34}) check({4, 2, head_dim, 16, 0, {5, 4, 1, 1}}, kMixedStep);
}

TEST_P(SparseSelectionTest, AlwaysTakesTheFirstAndLocalBlocks) {
  for (const SparseShape& sparse : {SparseShape{5, 128, 1, 2}, {4, 128, 2, 2}, {2, 128, 1, 0}}) {
    check_both_widths(kMixedStep, {}, sparse);
  }
}

/// The row's own block competes here, and would win too often with the keys after the row.
TEST_P(SparseSelectionTest, ScoresNoLaterKeyAndNoUnwrittenSlot) {
  const SparseShape sparse = {.blocks = 1, .block_size = 128};
  check_both_widths({{0, 120, 400}, {1, 129, 130}, {2, 300, 301}}, {}, sparse);
}

/// A slot that is out of sight must not count as a score of zero.
TEST_P(SparseSelectionTest, ChoosesAmongNegativeScores) {
  const Variation negative = {.query = [&] { return random().uniform(-1, 0); },
                              .key = [&] { return random().uniform(0, 1); }};
  check_both_widths(kMixedStep, negative, {.blocks = 2, .block_size = 128});
}

TEST_P(SparseSelectionTest, TellsApartScoresThatSixteenBitsWouldNot) {
  const Variation close = {.query = [&] { return random().uniform(0.98, 1); },
                           .key = [&] { return random().uniform(0.98, 1); }};
  check_both_widths(kMixedStep, close);
}

TEST_P(SparseSelectionTest, BreaksTiesTowardsTheLowerBlock) {
  const std::vector<Chunk> chunks = {{0, 2999, 3000}, {1, 2500, 2540}};
  const Draw rare = [&] { return random().chance(0.1) ? random().integer(-1, 1) : 0; };
  const Draw zero = [&] { return random().chance(0.5) ? 0.F : -0.F; };
  for (const SparseShape& sparse : {kRealSparsity, {4, 128, 1, 0}}) {
    check_both_widths(chunks, {.query = rare, .key = rare, .is_exact = true}, sparse);
  }
  check_both_widths(kMixedStep, {.query = zero, .is_exact = true});
}

TEST_P(SparseSelectionTest, GivesValidBlocksForScoresThatAreNotFinite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto sprinkle = [&](double chance) -> Draw {
    return [this, chance] {
      if (!random().chance(chance)) return random().uniform(-1, 1);
      return std::array{NAN, -NAN, kInfinity, -kInfinity}[random().integer(0, 3)];
    };
  };
  // The rows that see none of them must still be right.
  check_both_widths(kMixedStep, {.query = sprinkle(0.005)});
  check_both_widths(kMixedStep, {.key = sprinkle(2e-5)});
  check_both_widths(kMixedStep, {.query = [] { return NAN; }});
  check_both_widths(kMixedStep, {.query = [] { return -kInfinity; }, .key = [] { return 1; }});
}

TEST_P(SparseSelectionTest, IgnoresPaddingRows) {
  check_both_widths(decode_chunks({40, 700, 3}), {.padding_rows = 13});
  check_both_widths(kMixedStep, {.padding_rows = 5});
}

TEST_P(SparseSelectionTest, KeepsItsKeysWideBesideAnFp8Cache) {
  check_both_widths(kMixedStep, {.fp8 = Fp8Scales{.key = 0.013F, .value = 0.37F}});
}

TEST_P(SparseSelectionTest, StepsAndLayersShareOneWorkspace) {
  const std::vector<Chunk> all = {{0, 2099, 2100}, {1, 899, 900}, {2, 600, 630}, {3, 6, 7}};
  std::optional<PagedCache> cache = cache_for(kWide, all);
  if (!cache) return;
  cache->fill();
  SelectionRunner runner(bench(), random(), *cache, {.rows = 40, .sequences = 8});
  for (const auto& chunks : {{all[0]}, all, {all[3], all[1]}, {all[2]}}) {
    runner.prepare(chunks);
    runner.launch();
    runner.launch();
    runner.check();
  }
}

SAILFIN_ON_ALL_BACKENDS(SparseSelectionTest);

}  // namespace
}  // namespace sailfin::harness
