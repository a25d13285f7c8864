// Decodes that have their first keys in common.

#include <algorithm>
#include <cmath>

#include "backends/attention_runner.h"

namespace sailfin::harness {
namespace {

constexpr AttentionShape kShapes[] = {{6, 2, 64, 16}, {8, 2, 128, 64}, {6, 1, 256, 256}};
constexpr Fp8Scales kFp8 = {0.013F, 0.37F};

using Prefixes = std::array<SharedKeys, kSharedLevels>;

class SharedKeysTest : public OpTest {
 protected:
  /// Adds decodes of up to `most_rows` rows with any slack, some with no older keys of their own.
  void add(int count, int most_rows, const Prefixes& shared) {
    const int first = std::ranges::max(shared, {}, &SharedKeys::end).end;
    for (int i = 0; i < count; ++i) {
      const int begin =
          first + (random().chance(0.2) ? 0 : random().integer(0, i == 0 ? 900 : 150));
      const int slack = random().chance(0.3) ? 0 : random().integer(0, kMostSlack);
      const int below = random().integer(0, std::min(slack, begin - first));
      const int rows = i == 0 ? most_rows : random().integer(1, most_rows);
      chunks.push_back(
          {static_cast<int>(chunks.size()), begin, begin + rows, below, slack - below, shared});
    }
  }

  /// Three levels, a group beside them, and sequences that share nothing, in no order.
  void add_tree(int most_rows) {
    chunks.clear();
    add(2, most_rows, {{{1, 256}}});
    add(3, most_rows, {{{1, 256}, {2, 768}}});
    add(4, most_rows, {{{1, 256}, {2, 768}, {3, 1024}}});
    add(3, most_rows, {{{4, 512}}});
    add(2, most_rows, {});
    const std::vector<Chunk> ordered = chunks;
    std::ranges::transform(random().permutation(std::ssize(chunks)), chunks.begin(),
                           [&](int index) { return ordered[index]; });
  }

  PagedCache filled_cache(const AttentionShape& shape, std::optional<Fp8Scales> fp8 = {},
                          bool counts_keys = false) {
    PagedCache cache(bench(), random(), shape, bounds_of(chunks), fp8);
    if (counts_keys) cache.mark_positions();
    // A window's members keep keys of their own, so that reading another's would show.
    if (shape.window == 0) cache.share(chunks);
    cache.poison_around(chunks);
    cache.fill();
    return cache;
  }

  StepLimits limits() const { return {count_rows(chunks) + 3, static_cast<int>(chunks.size())}; }

  void check(const AttentionShape& shape, AttentionOptions options = {},
             std::optional<Fp8Scales> fp8 = {}) {
    SCOPED_TRACE(::testing::Message()
                 << shape.query_heads << "/" << shape.kv_heads << " heads of " << shape.head_dim
                 << ", " << count_rows(chunks) << " rows" << (fp8 ? ", FP8" : ""));
    const PagedCache cache = filled_cache(shape, fp8, /*counts_keys=*/options.query_bound == 0);
    AttentionRunner(bench(), random(), cache, limits(), options).run_and_check(chunks);
  }

  /// The output for fixed queries.
  HostMatrix attend(const PagedCache& cache, const std::vector<Chunk>& step_chunks) {
    const AttentionShape& shape = cache.shape();
    const HostMatrix zeros(limits().rows, std::int64_t{shape.query_heads} * shape.head_dim);
    const Matrix output = bench().upload(zeros, bench().activation_type());
    PlannedStep step(bench(), cache, limits(), cache.qkv_width());
    step.load(step_chunks, Random(1).matrix(zeros.rows, zeros.columns, output.type), 0);
    bench().ops().attention(step.context(),
                            {step.qkv(), shape, step.step(), step.plan(), cache.planes(), output});
    return bench().download(output);
  }

  std::vector<Chunk> chunks;
};

TEST_P(SharedKeysTest, TakesATreeOfPrefixesWithEachKernelForOwnKeys) {
  for (const int rows : {1, 4, 12, kMostDecodeRows}) {
    add_tree(rows);
    for (const AttentionShape& shape : kShapes) {
      check(shape);
      check(shape, {.query_bound = 0});
      check(shape, {.query_bound = 1, .is_gated = true}, kFp8);
    }
  }
}

TEST_P(SharedKeysTest, SurvivesScoresWhoseExponentialOverflows) {
  add_tree(2);
  for (const AttentionShape& shape : kShapes) check(shape, {.query_bound = 200});
}

TEST_P(SharedKeysTest, CutsALongPrefixAndFillsSeveralTiles) {
  add(3, 1, {{{0, 6144}}});
  check(kShapes[1], {.query_bound = 0});
  chunks.clear();
  add(45, 2, {{{0, 512}}});
  for (const int group : {1, 7, 20}) check({group, 1, 64, 32});
}

TEST_P(SharedKeysTest, SharesBesideAPrefill) {
  add_tree(3);
  chunks.push_back({static_cast<int>(chunks.size()), 2000, 2100});
  for (const AttentionShape& shape : kShapes) check(shape);
}

TEST_P(SharedKeysTest, ABlockOfDraftsSharesToo) {
  add(5, 1, {{{0, 512}}});
  for (Chunk& chunk : chunks) chunk.end = chunk.begin + 8;
  check(
      {.query_heads = 8, .kv_heads = 2, .head_dim = 128, .page_size = 64, .sees_whole_span = true});
}

TEST_P(SharedKeysTest, AWindowReadsItsOwnKeys) {
  add_tree(3);
  check({.query_heads = 8, .kv_heads = 2, .head_dim = 128, .page_size = 64, .window = 300});
}

TEST_P(SharedKeysTest, ReadsThePagesOfOneMemberAlone) {
  add(4, 2, {{{0, 512}}});
  PagedCache cache(bench(), random(), kShapes[1], bounds_of(chunks));
  for (int member = 1; member < 4; ++member) {
    std::fill(cache.keys(member).row(0), cache.keys(member).row(512), NAN);
  }
  cache.fill();
  const HostMatrix output = attend(cache, chunks);
  EXPECT_EQ(count_finite(output.values), std::ssize(output.values));
}

TEST_P(SharedKeysTest, AMembersFaultSpoilsNoOther) {
  add(4, 1, {{{0, 256}}});
  PagedCache cache(bench(), random(), kShapes[1], bounds_of(chunks));
  cache.share(chunks);
  std::fill_n(cache.values(0).row(chunks[0].begin), cache.values(0).columns, NAN);
  cache.fill();
  const HostMatrix output = attend(cache, chunks);
  EXPECT_EQ(count_finite(std::span(output.row(0), output.columns)), 0);
  EXPECT_EQ(count_finite(output.values), std::ssize(output.values) - output.columns);
}

TEST_P(SharedKeysTest, ChangesNoBitOnTheCpuOrWhenDeterministic) {
  if (!bench().takes_any_shape()) tune("deterministic=1");
  for (const int rows : {1, 5}) {
    add_tree(rows);
    const PagedCache cache = filled_cache(kShapes[0]);
    std::vector<Chunk> unshared = chunks;
    for (Chunk& chunk : unshared) chunk.shared = {};
    EXPECT_TRUE(attend(cache, chunks).values == attend(cache, unshared).values);
  }
}

TEST_P(SharedKeysTest, AGraphServesAnyGroups) {
  if (!bench().planner().is_asynchronous()) GTEST_SKIP() << "this device has no graphs";
  for (const int rows : {1, 4}) {
    add_tree(rows);
    const PagedCache cache = filled_cache(kShapes[1]);
    AttentionRunner runner(bench(), random(), cache, limits());
    runner.run_and_check(chunks);
    const auto graph = bench().stream().capture([&] { runner.launch(); });
    for (const int count : {1, 9, 5, 14}) {
      runner.prepare({chunks.end() - count, chunks.end()});
      bench().stream().replay(*graph);
      runner.check();
    }
  }
}

SAILFIN_ON_ALL_BACKENDS(SharedKeysTest);

}  // namespace
}  // namespace sailfin::harness
