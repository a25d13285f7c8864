#include <algorithm>

#include "backends/attention_runner.h"

namespace sailfin::harness {
namespace {

constexpr AttentionShape kNarrow = {
    .query_heads = 6, .kv_heads = 2, .head_dim = 64, .page_size = 16};
constexpr AttentionShape kWide = {
    .query_heads = 4, .kv_heads = 1, .head_dim = 128, .page_size = 64};
constexpr AttentionShape kWidest = {
    .query_heads = 2, .kv_heads = 1, .head_dim = 256, .page_size = 32};
constexpr Fp8Scales kOddScales = {.key = 0.013F, .value = 0.37F};

const std::vector<Chunk> kMixedStep = {
    {0, 299, 300}, {1, 0, 37}, {2, 0, 1}, {3, 380, 530}, {4, 1099, 1100}};

class Fp8CacheTest : public OpTest {
 protected:
  /// With a sequence for each chunk, which ends where that does.
  PagedCache cache_for(const AttentionShape& shape, const std::vector<Chunk>& chunks,
                       const Fp8Scales& scales) {
    bench().planner().check_support(DType::kFloat8, shape);
    return {bench(), random(), shape, bounds_of(chunks), scales};
  }

  void attend(const PagedCache& cache, const std::vector<Chunk>& chunks, float query_bound) {
    const AttentionShape& shape = cache.shape();
    SCOPED_TRACE(::testing::Message()
                 << shape.query_heads << "/" << shape.kv_heads << " heads of " << shape.head_dim
                 << ", pages of " << shape.page_size << ", window " << shape.window << ", "
                 << chunks.size() << " sequences");
    AttentionRunner(bench(), random(), cache, {count_rows(chunks), static_cast<int>(chunks.size())},
                    {.query_bound = query_bound})
        .run_and_check(chunks);
  }

  /// Writes a cache through rope_cache, and attends over it.
  void check(const AttentionShape& shape, const std::vector<Chunk>& chunks,
             const Fp8Scales& scales = kOddScales, float query_bound = 1) {
    PagedCache cache = cache_for(shape, chunks, scales);
    cache.fill();
    attend(cache, chunks, query_bound);
  }

  void check_each_width(const std::vector<Chunk>& chunks, const Fp8Scales& scales = kOddScales,
                        float query_bound = 1) {
    for (const AttentionShape& shape : {kNarrow, kWide, kWidest})
      check(shape, chunks, scales, query_bound);
  }
};

TEST_P(Fp8CacheTest, AppliesTheScalesOfKeysAndValues) {
  check_each_width(kMixedStep, {.key = 0x1p-6F, .value = 4});
  check_each_width(kMixedStep, {.key = 2, .value = 0x1p-8F});
  check_each_width(kMixedStep, kOddScales);
}

TEST_P(Fp8CacheTest, KeepsSubnormalCodes) {
  check_each_width(kMixedStep, {.key = 300, .value = 500});
}

TEST_P(Fp8CacheTest, RoundsAndClipsWhatItStores) {
  constexpr Fp8Scales kScales = {.key = 0.004F, .value = 0.02F};
  for (const AttentionShape& shape : {kNarrow, kWide, kWidest}) {
    PagedCache cache = cache_for(shape, kMixedStep, kScales);
    const auto reach_past_the_largest_code = [&](HostMatrix& plane, float scale) {
      plane =
          random().matrix(plane.rows, plane.columns, bench().type(), 2 * kLargestFloat8 * scale);
    };
    for (const Chunk& chunk : kMixedStep) {
      reach_past_the_largest_code(cache.keys(chunk.sequence), kScales.key);
      reach_past_the_largest_code(cache.values(chunk.sequence), kScales.value);
    }
    cache.fill();
    cache.round_to_codes();
    ASSERT_FLOAT_EQ(std::ranges::max(cache.keys(0).values), kLargestFloat8 * kScales.key);
    attend(cache, kMixedStep, 2);
  }
}

TEST_P(Fp8CacheTest, DecodesAtTheEdgesOfPagesAndTiles) {
  check_each_width(decode_chunks({1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 513}));
}

TEST_P(Fp8CacheTest, DecodesLongAndCutSequences) {
  check_each_width(decode_chunks({20'011}));
  std::vector<int> lengths(450);
  for (int& length : lengths) length = random().integer(1, 40);
  lengths[23] = 6001;
  check_each_width(decode_chunks(lengths));
}

TEST_P(Fp8CacheTest, PrefillsMoreTilesThanTheGpuHasBlocks) {
  std::vector<Chunk> chunks = {{0, 2960, 3001}, {1, 0, 600}};
  for (int sequence = 2; sequence < 150; ++sequence) {
    const int begin = random().integer(0, sequence % 8 == 0 ? 300 : 20);
    chunks.push_back({sequence, begin, begin + kMostDecodeRows + 1});
  }
  check_each_width(chunks);
}

TEST_P(Fp8CacheTest, PrefillsWithAndWithoutWideningFirst) {
  const std::vector<Chunk> chunks = {{0, 299, 300}, {1, 0, 437}, {2, 1000, 1801}, {3, 64, 128}};
  for (const char* tuning : {"widen_tiles=0", "widen_tiles=9999"}) {
    if (GetParam().device == "cuda") tune(tuning);
    check_each_width(chunks);
    check_each_width(chunks, {.key = 300, .value = 500});
    if (GetParam().device != "cuda") break;
  }
}

TEST_P(Fp8CacheTest, SharesEachKvHeadAmongItsGroup) {
  for (const int head_dim : {64, 128, 256}) {
    for (const int group : {1, 7, 16, 32}) {
      check({2 * group, 2, head_dim, 16}, {{0, 289, 290}, {1, 31, 70}, {2, 4, 5}});
    }
  }
}

TEST_P(Fp8CacheTest, TakesEveryPageSize) {
  for (AttentionShape shape : {kNarrow, kWide, kWidest}) {
    for (shape.page_size = 16; shape.page_size <= 256; shape.page_size *= 2) {
      check(shape, kMixedStep);
    }
  }
}

TEST_P(Fp8CacheTest, SeesOnlyItsWindow) {
  for (AttentionShape shape : {kNarrow, kWide, kWidest}) {
    for (const int window : {1, 37, 300}) {
      shape.window = window;
      check(shape, kMixedStep);
    }
  }
}

TEST_P(Fp8CacheTest, SurvivesScoresWhoseExponentialOverflows) {
  check_each_width(kMixedStep, kOddScales, 50);
}

TEST_P(Fp8CacheTest, AGraphFollowsANewPlan) {
  if (!bench().planner().is_asynchronous()) GTEST_SKIP() << "this device has no graphs";
  const std::vector<Chunk> all = decode_chunks({1, 4100, 30, 700});
  PagedCache cache = cache_for(kWide, all, kOddScales);
  cache.fill();
  AttentionRunner runner(bench(), random(), cache, {.rows = 4, .sequences = 4}, {.query_bound = 1});
  runner.run_and_check({all[0]});
  const auto graph = bench().stream().capture([&] { runner.launch(); });
  for (const std::vector<Chunk>& chunks : {{all[1]}, all}) {
    runner.prepare(chunks);
    bench().stream().replay(*graph);
    runner.check();
  }
}

SAILFIN_ON_ALL_BACKENDS(Fp8CacheTest);

}  // namespace
}  // namespace sailfin::harness
