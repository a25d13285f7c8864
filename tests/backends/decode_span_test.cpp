// Decodes of several rows, and those whose lengths only the device knows.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "backends/attention_runner.h"

namespace sailfin::harness {
namespace {

constexpr AttentionShape kNarrow = {
    .query_heads = 6, .kv_heads = 2, .head_dim = 64, .page_size = 16};
constexpr AttentionShape kWide = {
    .query_heads = 8, .kv_heads = 2, .head_dim = 128, .page_size = 32};
constexpr AttentionShape kWidest = {
    .query_heads = 4, .kv_heads = 1, .head_dim = 256, .page_size = 64};

struct Variation {
  int padding_rows = 0;
  AttentionOptions options;
  std::optional<Fp8Scales> fp8;
  /// See PagedCache::mark_positions.
  bool counts_keys = false;
};

const Variation kFp8 = {.options = {.query_bound = 1}, .fp8 = Fp8Scales{0.013F, 0.37F}};
const Variation kCounting = {.options = {.query_bound = 0}, .counts_keys = true};

class DecodeSpanTest : public OpTest {
 protected:
  /// Of 1 to `most_rows` rows each, with any slack.
  std::vector<Chunk> random_spans(int count, int most_rows, int longest) {
    std::vector<Chunk> chunks;
    for (int sequence = 0; sequence < count; ++sequence) {
      const int begin = random().integer(0, longest);
      const int slack = random().chance(0.2) ? 0 : random().integer(0, kMostSlack);
      const int below = random().integer(0, std::min(slack, begin));
      chunks.push_back(
          {sequence, begin, begin + random().integer(1, most_rows), below, slack - below});
    }
    return chunks;
  }

  PagedCache poisoned_cache(const AttentionShape& shape, const std::vector<Chunk>& chunks,
                            const Variation& variation = {}) {
    PagedCache cache(bench(), random(), shape, bounds_of(chunks), variation.fp8);
    if (variation.counts_keys) cache.mark_positions();
    cache.poison_around(chunks);
    cache.fill();
    return cache;
  }

  void check(const AttentionShape& shape, const std::vector<Chunk>& chunks,
             const Variation& variation = {}) {
    SCOPED_TRACE(::testing::Message()
                 << shape.query_heads << "/" << shape.kv_heads << " heads of " << shape.head_dim
                 << ", pages of " << shape.page_size << ", window " << shape.window << ", "
                 << chunks.size() << " sequences, the first from " << chunks[0].begin << " to "
                 << chunks[0].end << (variation.fp8 ? ", FP8" : ""));
    const PagedCache cache = poisoned_cache(shape, chunks, variation);
    const int padding = variation.padding_rows;
    const StepLimits limits = {count_rows(chunks) + padding,
                               static_cast<int>(chunks.size()) + padding};
    AttentionRunner(bench(), random(), cache, limits, variation.options).run_and_check(chunks);
  }

  void check_each_width(const std::vector<Chunk>& chunks, const Variation& variation = {},
                        int window = 0) {
    for (AttentionShape shape : {kNarrow, kWide, kWidest}) {
      shape.window = window;
      check(shape, chunks, variation);
    }
  }

  /// Runs `work` as it is, and on a GPU again with the deterministic kernels.
  template <typename Work>
  void in_both_modes(const Work& work) {
    work();
    if (bench().takes_any_shape()) return;
    SCOPED_TRACE("deterministic");
    also_tune("deterministic=1");
    work();
  }
};

TEST_P(DecodeSpanTest, FindsTheLengthOfOneRow) {
  in_both_modes([&] {
    check_each_width(random_spans(30, 1, 600), {.padding_rows = 3});
    check_each_width(random_spans(5, 1, 600), kFp8);
    // The last piece of the plan's keys is empty, or has a single one.
    for (const int end : {1, 256, 257, 1024}) check_each_width({{0, end - 1, end, 0, kMostSlack}});
  });
}

TEST_P(DecodeSpanTest, TakesEachCountOfRows) {
  in_both_modes([&] {
    for (const int rows : {2, 3, 4, 5, 8, 9, 16, 17, 31, kMostDecodeRows}) {
      check_each_width({{0, 0, rows}});
      check_each_width({{0, 1020, 1020 + rows, 20, 11}});
    }
  });
}

TEST_P(DecodeSpanTest, TakesAnyMixOfSpans) {
  in_both_modes([&] {
    check_each_width(random_spans(3, 8, 2500));
    check_each_width(random_spans(12, kMostDecodeRows, 700), {.padding_rows = 7});
    check_each_width(random_spans(256, 4, 40));
    check_each_width(random_spans(100, 8, 700));
    check_each_width(random_spans(100, 8, 700), kFp8);
    check_each_width(random_spans(12, 16, 700), kFp8);
  });
}

TEST_P(DecodeSpanTest, DecodesBesideACollective) {
  bench().contend();
  check_each_width({{0, 3000, 3008, 2, 5}});
  check_each_width(random_spans(9, 8, 1500));
}

/// Each step is small enough for the widest kernel, which takes up to 64 queries of a KV head.
TEST_P(DecodeSpanTest, MergesAnyNumberOfPieces) {
  for (const int length : {400, 900, 2200, 4000, 9000}) {
    for (const int rows : {8, 16}) {
      const std::vector<Chunk> chunks = {{0, length - rows, length, 3, 4}};
      check_each_width(chunks, kCounting);
      check_each_width(chunks, kFp8);
    }
  }
}

TEST_P(DecodeSpanTest, SharesEachKvHeadAmongRowsAndHeads) {
  in_both_modes([&] {
    for (const int head_dim : {64, 128, 256}) {
      for (const int group : {1, 2, 5, 7, 8, 12, 16, 20}) {
        for (const int rows : {3, 16})
          check({2 * group, 2, head_dim, 16}, random_spans(4, rows, 600));
      }
    }
  });
}

TEST_P(DecodeSpanTest, TakesEveryPageSize) {
  for (AttentionShape shape : {kWide, kWidest}) {
    shape.window = 500;
    for (shape.page_size = 16; shape.page_size <= 256; shape.page_size *= 2) {
      for (const int rows : {8, kMostDecodeRows}) check(shape, random_spans(6, rows, 1200));
    }
  }
}

TEST_P(DecodeSpanTest, CountsEveryKeyOnce) {
  in_both_modes([&] {
    check_each_width({{0, 2044, 2052, 7, 3}}, kCounting);
    check_each_width(random_spans(6, kMostDecodeRows, 1500), kCounting);
    check_each_width(random_spans(6, 8, 1500), kCounting, 700);
  });
}

TEST_P(DecodeSpanTest, SurvivesScoresWhoseExponentialOverflows) {
  for (const int rows : {8, 16, kMostDecodeRows})
    check_each_width(random_spans(4, rows, 1500), {.options = {.query_bound = 200}});
}

TEST_P(DecodeSpanTest, AFaultyTokenSpoilsItsOwnRowAndThoseAfterIt) {
  const auto check_fault = [&](const AttentionShape& shape, int rows,
                               std::optional<Fp8Scales> fp8) {
    const std::vector<Chunk> chunks = {{0, 590, 590 + rows, 2, 3}};
    const int sound_rows = rows / 2;
    PagedCache cache(bench(), random(), shape, bounds_of(chunks), fp8);
    HostMatrix& values = cache.values(0);
    std::fill_n(values.row(chunks[0].begin + sound_rows), values.columns, NAN);
    cache.fill();
    const std::int64_t width = std::int64_t{shape.query_heads} * shape.head_dim;
    const Matrix output = bench().upload(HostMatrix(rows, width), bench().activation_type());
    PlannedStep step(bench(), cache, {rows, 1}, cache.qkv_width());
    step.load(chunks, random().matrix(rows, width, output.type), 0);
    bench().ops().attention(step.context(),
                            {step.qkv(), shape, step.step(), step.plan(), cache.planes(), output});
    const HostMatrix result = bench().download(output);
    for (int row = 0; row < rows; ++row) {
      EXPECT_EQ(count_finite(std::span(result.row(row), width)), row < sound_rows ? width : 0)
          << "row " << row << " of " << rows << ", heads of " << shape.head_dim
          << (fp8 ? ", FP8" : "");
    }
  };
  in_both_modes([&] {
    for (const AttentionShape& shape : {kNarrow, kWide, kWidest}) {
      for (const int rows : {1, 8, 16, kMostDecodeRows}) {
        check_fault(shape, rows, std::nullopt);
        check_fault(shape, rows, kFp8.fp8);
      }
    }
  });
}

TEST_P(DecodeSpanTest, IgnoresThePagesBeforeAWindow) {
  in_both_modes([&] {
    for (const int window : {1, 16, 37, 300}) {
      std::vector<Chunk> chunks = random_spans(8, kMostDecodeRows, 700);
      check_each_width(chunks, {}, window);
      for (const int rows : {1, 8, 16}) check_each_width(random_spans(8, rows, 700), {}, window);
      check_each_width(random_spans(8, 8, 700), kFp8, window);
      // These start at several places in a block of keys.
      for (const int begin : {383, 420, 449, 500, 511}) {
        const int sequence = std::ssize(chunks);
        chunks.push_back({sequence, begin, begin + 33 + sequence});
      }
      check_each_width(chunks, {}, window);
      check_each_width(chunks, kFp8, window);
    }
  });
}

TEST_P(DecodeSpanTest, ABlockOfDraftsSeesAllOfItself) {
  in_both_modes([&] {
    for (const auto& [count, rows] : {std::pair(1, 8), {3, 2}, {5, 7}, {16, 16}, {40, 4}}) {
      std::vector<Chunk> chunks = random_spans(count, 1, count == 1 ? 3000 : 600);
      for (Chunk& chunk : chunks) chunk.end = chunk.begin + rows;
      for (AttentionShape shape : {kNarrow, kWide}) {
        shape.sees_whole_span = true;
        check(shape, chunks, {.padding_rows = rows});
        check(shape, chunks, kCounting);
        shape.window = 37;
        check(shape, chunks, count % 2 == 0 ? kFp8 : Variation());
      }
    }
  });
}

TEST_P(DecodeSpanTest, AGraphServesAnyMixOfSpans) {
  if (!bench().planner().is_asynchronous()) GTEST_SKIP() << "this device has no graphs";
  const auto check_graph = [&](const AttentionShape& shape, int most_rows) {
    std::vector<Chunk> all = random_spans(8, 8, 900);
    all.insert(all.end(), {{8, 10, 10 + most_rows}, {9, 4099, 4100, 3, 4}, {10, 0, 1}});
    const auto part = [&](int first, int end) {
      return std::vector(all.begin() + first, all.begin() + end);
    };
    const PagedCache cache = poisoned_cache(shape, all);
    AttentionRunner runner(bench(), random(), cache, {count_rows(all), 16});
    runner.run_and_check(part(8, 9));
    const auto graph = bench().stream().capture([&] { runner.launch(); });
    for (const auto& chunks : {part(0, 1), all, part(9, 11), part(2, 8)}) {
      runner.prepare(chunks);
      bench().stream().replay(*graph);
      runner.check();
    }
  };
  in_both_modes([&] {
    for (const int most_rows : {8, 16, kMostDecodeRows}) {
      for (const AttentionShape& shape : {kNarrow, kWide, kWidest}) check_graph(shape, most_rows);
    }
  });
}

SAILFIN_ON_ALL_BACKENDS(DecodeSpanTest);

TEST(StepTest, FitsEachHalfToItsPiecesOfTheSpans) {
  const std::vector<SequenceSpan> spans = {{0, 1, 50}, {1, 40, 40}, {41, 1, 9}};
  const auto half = [&](int first_row, int rows) {
    Step step = {.rows = rows};
    step.fit_to_spans(spans, first_row);
    return std::tuple(step.decode_rows, step.has_prefill, step.follows_prefill);
  };
  EXPECT_EQ(half(0, 42), std::tuple(1, true, false));
  EXPECT_EQ(half(0, 33), std::tuple(32, false, false));
  EXPECT_EQ(half(33, 9), std::tuple(8, false, true));
  EXPECT_EQ(half(1, 40), std::tuple(0, true, false));
  EXPECT_EQ(half(41, 1), std::tuple(1, false, true));
}

}  // namespace
}  // namespace sailfin::harness
