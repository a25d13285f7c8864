#include <algorithm>

#include "backends/attention_runner.h"

namespace sailfin::harness {
namespace {

/// A sequence's rows in a step, and its length with them.
struct Work {
  int rows = 0;
  int length = 0;
};

std::vector<Work> decodes(const std::vector<int>& lengths) {
  std::vector<Work> work;
  work.reserve(lengths.size());
  for (const int length : lengths) work.push_back({1, length});
  return work;
}

std::vector<int> lengths_of(const std::vector<Work>& work) {
  std::vector<int> lengths(work.size());
  std::ranges::transform(work, lengths.begin(), &Work::length);
  return lengths;
}

/// Sequences `first` up to `end` of the work, or all of them.
std::vector<Chunk> chunks_of(const std::vector<Work>& work, int first = 0, int end = -1) {
  std::vector<Chunk> chunks;
  for (int i = first; i < (end < 0 ? std::ssize(work) : end); ++i) {
    chunks.push_back({i, work[i].length - work[i].rows, work[i].length});
  }
  return chunks;
}

constexpr AttentionShape kNarrow = {
    .query_heads = 6, .kv_heads = 2, .head_dim = 64, .page_size = 16};
constexpr AttentionShape kWide = {
    .query_heads = 4, .kv_heads = 1, .head_dim = 128, .page_size = 32};
constexpr AttentionShape kWidest = {
    .query_heads = 3, .kv_heads = 1, .head_dim = 256, .page_size = 64};

const std::vector<Work> kMixedStep = {{1, 300}, {37, 37}, {1, 1}, {2, 530}, {1, 65}, {40, 270}};

struct Variation {
  int padding_rows = 0;
  AttentionOptions options;
  /// See PagedCache::mark_positions.
  bool counts_keys = false;
};

class AttentionTest : public OpTest {
 protected:
  void check(const AttentionShape& shape, const std::vector<Work>& work, Variation variation = {}) {
    SCOPED_TRACE(::testing::Message()
                 << shape.query_heads << "/" << shape.kv_heads << " heads of " << shape.head_dim
                 << ", pages of " << shape.page_size << ", window " << shape.window << ", "
                 << work.size() << " sequences, the first with " << work[0].rows << " rows of "
                 << work[0].length);
    PagedCache cache(bench(), random(), shape, lengths_of(work));
    const int sequences = work.size();
    if (variation.counts_keys) cache.mark_positions();
    cache.fill();
    const std::vector<Chunk> chunks = chunks_of(work);
    const int padding = variation.padding_rows;
    AttentionRunner(bench(), random(), cache, {count_rows(chunks) + padding, sequences + padding},
                    variation.options)
        .run_and_check(chunks);
  }

  void check_each_width(const std::vector<Work>& work, Variation variation = {}) {
    for (const AttentionShape& shape : {kNarrow, kWide, kWidest}) check(shape, work, variation);
  }

  std::vector<int> random_lengths(int count, int longest) {
    std::vector<int> lengths(count);
    for (int& length : lengths) length = random().integer(1, longest);
    return lengths;
  }
};

TEST_P(AttentionTest, DecodesAtTheEdgesOfPagesAndTiles) {
  check_each_width(
      decodes({1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513}));
}

TEST_P(AttentionTest, DecodesOneSequenceAlone) {
  for (const int length : {1, 17, 256, 1025, 5003}) check_each_width(decodes({length}));
}

TEST_P(AttentionTest, DecodesOneLongSequenceAmongManyShort) {
  std::vector<int> lengths = random_lengths(60, 40);
  lengths[23] = 6001;
  check_each_width(decodes(lengths));
}

TEST_P(AttentionTest, DecodesHundredsOfSequences) {
  check_each_width(decodes(random_lengths(261, 70)));
}

TEST_P(AttentionTest, PrefillsWholePrompts) {
  check_each_width({{2, 2}, {15, 15}, {16, 16}, {17, 17}, {64, 64}, {65, 65}, {129, 129}});
  check_each_width({{600, 600}});
}

TEST_P(AttentionTest, PrefillsAfterACachedPrefix) {
  check_each_width({{2, 3}, {3, 1000}, {16, 32}, {33, 270}, {128, 256}, {130, 141}});
  check_each_width({{2, 3001}});
  check_each_width({{33, 3001}});
  check_each_width({{200, 5000}, {40, 40}, {3, 900}});
  check(kNarrow, {{600, 777}});
}

TEST_P(AttentionTest, PrefillsBesideACollective) {
  bench().contend();
  check_each_width({{300, 300}, {2, 40}, {40, 4000}});
}

TEST_P(AttentionTest, SharesEachKvHeadAmongItsGroup) {
  for (const int head_dim : {64, 128, 256}) {
    for (const int group : {1, 3, 4, 7, 16, 32}) {
      const int kv_heads = group > 4 ? 2 : 3;
      check({group * kv_heads, kv_heads, head_dim, 16}, {{1, 290}, {39, 70}, {1, 5}, {2, 2}});
    }
  }
}

TEST_P(AttentionTest, TakesEveryPageSize) {
  for (AttentionShape shape : {kNarrow, kWide, kWidest}) {
    for (shape.page_size = 16; shape.page_size <= 256; shape.page_size *= 2) {
      check(shape, kMixedStep);
    }
  }
}

TEST_P(AttentionTest, TakesAnyEvenHeadSize) {
  if (!bench().takes_any_shape())
    GTEST_SKIP() << "heads are 64, 128, 256 or 512 wide on this device";
  for (const int head_dim : {2, 6, 16, 34, 80, 258}) check({4, 2, head_dim, 16}, kMixedStep);
}

TEST_P(AttentionTest, SeesOnlyItsWindow) {
  for (AttentionShape shape : {kNarrow, kWide, kWidest}) {
    for (const int window : {1, 2, 16, 37, 64, 300}) {
      shape.window = window;
      check(shape, {{1, 700}, {1, window}, {1, window + 1}, {90, 90}, {70, 580}, {2, 257}});
    }
    shape.window = 1100;
    check(shape, decodes({3000}));
    check(shape, {{150, 3000}});
  }
}

TEST_P(AttentionTest, LeavesPaddingRows) {
  check_each_width(decodes({40, 700, 3}), {.padding_rows = 13});
  check_each_width(kMixedStep, {.padding_rows = 5});
}

TEST_P(AttentionTest, GatesItsOutput) {
  check_each_width(kMixedStep, {.padding_rows = 3, .options = {.is_gated = true}});
}

TEST_P(AttentionTest, SurvivesScoresWhoseExponentialOverflows) {
  check_each_width(kMixedStep, {.options = {.query_bound = 200}});
  check_each_width(decodes({2500}), {.options = {.query_bound = 200}});
}

TEST_P(AttentionTest, CountsEveryKeyOnce) {
  const Variation counting = {.options = {.query_bound = 0}, .counts_keys = true};
  check_each_width(decodes({2049}), counting);
  check_each_width({{1, 1500}, {1, 3}, {140, 900}, {1, 1024}}, counting);
  check_each_width({{70, 4100}}, counting);
  AttentionShape windowed = kNarrow;
  windowed.window = 700;
  check(windowed, {{1, 1500}, {140, 900}}, counting);
}

TEST_P(AttentionTest, StepsAndLayersShareOneWorkspace) {
  const std::vector<Work> work = {{1, 2100}, {1, 900}, {30, 50}, {1, 7}, {1, 1300}};
  PagedCache cache(bench(), random(), kWide, lengths_of(work));
  cache.fill();
  AttentionRunner runner(bench(), random(), cache, {.rows = 40, .sequences = 8});
  for (const auto& chunks : {chunks_of(work, 0, 1), chunks_of(work), chunks_of(work, 3),
                             chunks_of(work, 2, 3), chunks_of(work, 0, 2)}) {
    runner.prepare(chunks);
    runner.launch();
    runner.launch();
    runner.check();
  }
}

TEST_P(AttentionTest, AGraphFollowsANewPlan) {
  if (!bench().planner().is_asynchronous()) GTEST_SKIP() << "this device has no graphs";
  const std::vector<Work> work = decodes({1, 4100, 30, 700, 16, 129, 2, 64, 1500, 33});
  for (const AttentionShape& shape : {kNarrow, kWide, kWidest}) {
    PagedCache cache(bench(), random(), shape, lengths_of(work));
    cache.fill();
    AttentionRunner runner(bench(), random(), cache, {.rows = 8, .sequences = 8});
    runner.run_and_check(chunks_of(work, 0, 1));
    const auto graph = bench().stream().capture([&] { runner.launch(); });
    for (const auto& chunks : {chunks_of(work, 1, 2), chunks_of(work, 2), chunks_of(work, 0, 5),
                               chunks_of(work, 6, 8)}) {
      runner.prepare(chunks);
      bench().stream().replay(*graph);
      runner.check();
    }
  }
}

SAILFIN_ON_ALL_BACKENDS(AttentionTest);

}  // namespace
}  // namespace sailfin::harness
