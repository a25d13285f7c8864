#include <algorithm>
#include <cmath>

#include "backends/attention_runner.h"
#include "backends/selection_runner.h"
#include "backends/sparse_test.h"

namespace sailfin::harness {
namespace {

constexpr AttentionShape kNarrow = {
    .query_heads = 8, .kv_heads = 2, .head_dim = 64, .page_size = 16, .sparse = kFewBlocks};
constexpr AttentionShape kWide = {
    .query_heads = 16, .kv_heads = 1, .head_dim = 128, .page_size = 128, .sparse = kFewBlocks};
constexpr Fp8Scales kOddScales = {.key = 0.013F, .value = 0.37F};

const std::vector<Chunk> kMixedStep = {{0, 899, 900}, {1, 0, 19},    {2, 0, 1},
                                       {3, 639, 641}, {4, 640, 641}, {5, 750, 790}};

struct Variation {
  int padding_rows = 0;
  /// As for random_selection. So little leaves blocks that no row of a chunk takes.
  float discord = 0.3F;
  AttentionOptions options;
  std::optional<Fp8Scales> fp8;
  /// See PagedCache::mark_positions.
  bool counts_keys = false;
};

/// Makes NaN of the keys and values in each block that no row selects for that head.
void poison_unselected(PagedCache& cache, std::span<const Chunk> chunks,
                       const Selection& selection) {
  const AttentionShape& shape = cache.shape();
  auto next = selection.begin();
  for (const auto& [sequence, begin, end, below, above, shared] : chunks) {
    HostMatrix is_selected(shape.kv_heads, blocks_seen(shape.sparse, end - 1));
    for (int list = 0; list < (end - begin) * shape.kv_heads; ++list) {
      for (int i = 0; i < shape.sparse.blocks; ++i, ++next) {
        if (*next != kNoBlock) is_selected.row(list % shape.kv_heads)[*next] = 1;
      }
    }
    for (int key = 0; key < end; ++key) {
      for (std::int64_t head = 0; head < shape.kv_heads; ++head) {
        if (is_selected.row(head)[key / shape.sparse.block_size] != 0) continue;
        std::fill_n(cache.keys(sequence).row(key) + head * shape.head_dim, shape.head_dim, NAN);
        std::fill_n(cache.values(sequence).row(key) + head * shape.head_dim, shape.head_dim, NAN);
      }
    }
  }
}

class SparseAttentionTest : public SparseTest {
 protected:
  void check(const AttentionShape& shape, const std::vector<Chunk>& chunks,
             const Variation& variation = {}) {
    SCOPED_TRACE(describe(shape, chunks));
    std::optional<PagedCache> cache = cache_for(shape, chunks, variation.fp8);
    if (!cache) return;
    const Selection selection = random_selection(random(), shape, chunks, variation.discord);
    if (variation.counts_keys) cache->mark_positions();
    poison_unselected(*cache, chunks, selection);
    cache->poison_around(chunks);
    cache->fill();
    AttentionRunner runner(bench(), random(), *cache, limits_for(chunks, variation.padding_rows),
                           variation.options);
    runner.select(selection);
    runner.run_and_check(chunks);
  }

  void check_both_widths(const std::vector<Chunk>& chunks, const Variation& variation = {},
                         const SparseShape& sparse = kFewBlocks) {
    for (AttentionShape shape : {kNarrow, kWide}) {
      shape.sparse = sparse;
      check(shape, chunks, variation);
    }
  }

  /// Attention follows the indexer at once, as in a model. The steps take chunks of `all`.
  void check_after_indexer(const std::vector<Chunk>& all,
                           const std::vector<std::vector<int>>& steps, bool replays) {
    for (const AttentionShape& shape : {kNarrow, kWide}) {
      SCOPED_TRACE(describe(shape, all));
      std::optional<PagedCache> cache = cache_for(shape, all);
      if (!cache) continue;
      cache->poison_around(all);
      cache->fill();
      const StepLimits limits = limits_for(all, 2);
      AttentionRunner attention(bench(), random(), *cache, limits);
      SelectionRunner indexer(bench(), random(), *cache, limits,
                              {.selection = attention.selection()});
      const auto launch = [&] {
        indexer.launch();
        attention.launch();
      };
      std::unique_ptr<Graph> graph;
      for (const std::vector<int>& sequences : steps) {
        std::vector<Chunk> chunks(sequences.size());
        std::ranges::transform(sequences, chunks.begin(), [&](int index) { return all[index]; });
        indexer.prepare(chunks);
        attention.prepare(chunks);
        graph ? bench().stream().replay(*graph) : launch();
        indexer.check();
        if (HasFailure()) return;  // The reference would follow a wild block.
        attention.check();
        if (replays && !graph) graph = bench().stream().capture(launch);
      }
    }
  }
};

TEST_P(SparseAttentionTest, DecodesAtTheEdgesOfBlocks) {
  check_both_widths(decode_chunks({1, 2, 17, 127, 128, 129, 384, 385, 511, 512, 513, 577, 1025}));
}

TEST_P(SparseAttentionTest, DecodesOneSequenceAlone) {
  for (const int length : {1, 1500, 4003}) {
    check_both_widths(decode_chunks({length}), {}, kRealSparsity);
  }
}

TEST_P(SparseAttentionTest, DecodesHundredsOfSequences) {
  std::vector<int> lengths(261);
  for (int& length : lengths) length = random().integer(1, random().chance(0.03) ? 900 : 20);
  check_both_widths(decode_chunks(lengths));
}

TEST_P(SparseAttentionTest, DecodesSeveralRowsWithSlack) {
  check_both_widths(kSlackStep, {.padding_rows = 2, .discord = 1});
  check_both_widths(kSlackStep, {.options = {.query_bound = 0}, .counts_keys = true});
}

TEST_P(SparseAttentionTest, PrefillsWholePrompts) {
  check_both_widths({{0, 0, 2}, {1, 0, 129}});
  check({4, 1, 64, 32, 0, {.blocks = 2, .block_size = 128, .local_blocks = 1}}, {{0, 0, 600}},
        {.discord = 10});
}

TEST_P(SparseAttentionTest, PrefillsWhetherOrNotRowsAgree) {
  for (const float discord : {0.F, 0.3F, 10.F}) {
    SCOPED_TRACE(::testing::Message() << "discord " << discord);
    check_both_widths({{0, 2500, 2570}, {1, 1023, 1026}}, {.discord = discord});
  }
}

TEST_P(SparseAttentionTest, ServesTheRealShape) {
  const std::vector<Chunk> chunks = {{0, 3199, 3200}, {1, 2140, 2182}, {2, 0, 5}};
  check({64, 4, 128, 128, 0, kRealSparsity}, chunks, {.padding_rows = 3});
  check({16, 1, 128, 128, 0, kRealSparsity}, {{0, 4070, 4110}, {1, 2048, 2049}, {2, 2047, 2048}},
        {.options = {.query_bound = 1}, .fp8 = kOddScales});
}

TEST_P(SparseAttentionTest, SharesEachSelectionAmongItsGroup) {
  for (const int head_dim : {64, 128}) {
    for (const int group : {1, 4, 7, 16}) {
      check({2 * group, 2, head_dim, 64, 0, kFewBlocks}, {{0, 699, 700}, {1, 615, 650}, {2, 0, 2}});
    }
  }
}

TEST_P(SparseAttentionTest, TakesEveryPageSize) {
  for (AttentionShape shape = kWide; const int page_size : {16, 32, 64, 256}) {
    shape.page_size = page_size;
    check(shape, kMixedStep);
  }
}

TEST_P(SparseAttentionTest, TakesOtherBlockSizes) {
  for (const int block_size : {1, 4, 16, 32, 64, 256}) {
    check_both_widths(kMixedStep, {}, {.blocks = 3, .block_size = block_size, .local_blocks = 1});
  }
  check({4, 1, 64, 16, 0, {.blocks = 2, .block_size = 512}}, {{0, 2025, 2060}});
}

TEST_P(SparseAttentionTest, TakesAnyEvenHeadSize) {
  for (const int head_dim : {2, 34}) check({4, 2, head_dim, 16, 0, {5, 4, 1, 1}}, kMixedStep);
}

TEST_P(SparseAttentionTest, DoesNotCountOnTheRowsOwnBlock) {
  for (const int blocks : {1, 2}) {
    check_both_widths(kMixedStep, {.discord = 1}, {.blocks = blocks, .block_size = 128});
  }
}

TEST_P(SparseAttentionTest, LeavesPaddingRows) {
  check_both_widths(decode_chunks({40, 700, 3}), {.padding_rows = 13});
  check_both_widths(kMixedStep, {.padding_rows = 5});
}

TEST_P(SparseAttentionTest, ServesALayerWithoutAnIndexer) {
  check_both_widths(kMixedStep, {.options = {.lacks_indexer = true}});
}

TEST_P(SparseAttentionTest, ReadsAnFp8Cache) {
  const Variation fp8 = {.options = {.query_bound = 1}, .fp8 = kOddScales};
  check_both_widths(kMixedStep, fp8);
  check_both_widths(decode_chunks({2500, 130}), fp8, kRealSparsity);
}

TEST_P(SparseAttentionTest, SurvivesScoresWhoseExponentialOverflows) {
  check_both_widths(kMixedStep, {.options = {.query_bound = 200}});
}

TEST_P(SparseAttentionTest, CountsEverySelectedKeyOnce) {
  const Variation counting = {.options = {.query_bound = 0}, .counts_keys = true};
  check_both_widths(kMixedStep, counting);
  check_both_widths(decode_chunks({2600}), counting, kRealSparsity);
}

TEST_P(SparseAttentionTest, WorksInSlicesOfAnySize) {
  if (bench().takes_any_shape()) GTEST_SKIP() << "only a GPU has slices";
  for (const char* tuning : {"sparse_units=1", "sparse_units=25,sparse_item=3,sparse_merge=5",
                             "sparse_units=150,sparse_item=256,sparse_merge=999"}) {
    SCOPED_TRACE(tuning);
    tune(tuning);
    check_both_widths(kMixedStep, {.padding_rows = 2, .discord = 1});
    check({9, 3, 64, 32, 0, kFewBlocks}, kMixedStep, {.discord = 1});
  }
}

TEST_P(SparseAttentionTest, ServesLongStepsAndContexts) {
  if (bench().takes_any_shape()) GTEST_SKIP() << "too slow on a CPU";
  check({16, 1, 128, 128, 0, kFewBlocks}, {{0, 300, 1000}}, {.discord = 1});
  check({2, 1, 64, 64, 0, {37, 16, 1, 1}}, {{0, 139'960, 140'000}, {1, 2999, 3000}},
        {.discord = 1});
}

TEST_P(SparseAttentionTest, FollowsTheIndexerFromStepToStep) {
  check_after_indexer(kMixedStep, {{0}, {0, 1, 2, 3, 4, 5}, {4, 2}, {5}}, /*replays=*/false);
}

TEST_P(SparseAttentionTest, AGraphFollowsANewPlan) {
  if (!bench().planner().is_asynchronous()) GTEST_SKIP() << "this device has no graphs";
  check_after_indexer(decode_chunks({1, 4100, 30, 700, 129, 1500}),
                      {{0}, {1}, {2, 3, 4, 5}, {5, 4, 3, 2, 1, 0}, {2}}, /*replays=*/true);
  check_after_indexer(kSlackStep, {{5}, {0, 1, 2, 3, 4, 5, 6}, {4, 1}}, /*replays=*/true);
}

SAILFIN_ON_ALL_BACKENDS(SparseAttentionTest);

}  // namespace
}  // namespace sailfin::harness
