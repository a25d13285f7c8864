// Heads of 512, sinks, and planes with gaps, along each path that attention can take.

#include <optional>
#include <string>
#include <vector>

#include "backends/attention_runner.h"

namespace sailfin::harness {
namespace {

constexpr AttentionShape kSplit = {
    .query_heads = 8, .kv_heads = 1, .head_dim = 512, .page_size = 64};
constexpr AttentionShape kNarrow = {
    .query_heads = 16, .kv_heads = 2, .head_dim = 64, .page_size = 16};
constexpr Fp8Scales kFp8 = {0.013F, 0.37F};

// Each reaches other kernels, or other ends of them.
const std::vector<Chunk> kShortDecodes = decode_chunks({1, 2, 16, 17, 64, 65, 257});
const std::vector<Chunk> kCutDecode = decode_chunks({2100});
const std::vector<Chunk> kDrafts = {{0, 0, 3}, {1, 290, 294, 7, 9}, {2, 63, 64, 0, 31}};
const std::vector<Chunk> kCutDrafts = {{0, 1500, 1504, 20, 11}};
const std::vector<Chunk> kLongDrafts = {{0, 120, 132, 31, 0}, {1, 5, 37}};
const std::vector<Chunk> kPrefills = {{0, 0, 37}, {1, 299, 300}, {2, 97, 161}, {3, 0, 150}};
const std::vector<Chunk> kCutPrefill = {{0, 1700, 1741}};

struct Variation {
  AttentionOptions options;
  std::optional<Fp8Scales> fp8;
};

class AttentionVariantsTest : public OpTest {
 protected:
  bool is_gpu() { return !bench().takes_any_shape(); }

  /// With a query bound of zero, the output counts the keys.
  void check(const AttentionShape& shape, const std::vector<Chunk>& chunks,
             const Variation& variation = {}) {
    SCOPED_TRACE(::testing::Message()
                 << shape.query_heads << "/" << shape.kv_heads << " heads of " << shape.head_dim
                 << ", pages of " << shape.page_size << ", window " << shape.window << ", "
                 << chunks.size() << " sequences, the first from " << chunks[0].begin << " to "
                 << chunks[0].end << (variation.fp8 ? ", FP8" : ""));
    PagedCache cache(bench(), random(), shape, bounds_of(chunks), variation.fp8);
    if (variation.options.query_bound == 0) cache.mark_positions();
    cache.share(chunks);
    cache.poison_around(chunks);
    cache.fill();
    const StepLimits limits = {count_rows(chunks) + 2, static_cast<int>(chunks.size()) + 2};
    AttentionRunner(bench(), random(), cache, limits, variation.options).run_and_check(chunks);
  }

  void check_each_step(const AttentionShape& shape, const Variation& variation = {}) {
    for (const auto& chunks :
         {kShortDecodes, kCutDecode, kDrafts, kCutDrafts, kLongDrafts, kPrefills, kCutPrefill}) {
      check(shape, chunks, variation);
    }
  }

  void check_shared_keys(const AttentionShape& shape, const Variation& variation = {}) {
    for (const int rows : {1, 3}) {
      std::vector<Chunk> chunks = {{0, 40, 41}};
      for (int member = 1; member <= 10; ++member) {
        const int begin = 512 + (member - 1) * 13;
        chunks.push_back({member, begin, begin + rows, 0, member, {{{1, 256}, {member % 2, 512}}}});
      }
      check(shape, chunks, variation);
    }
  }
};

TEST_P(AttentionVariantsTest, SplitHeadsDecode) {
  check(kSplit, kShortDecodes);
  check(kSplit, kCutDecode);
  check(kSplit, kCutDecode, {{.query_bound = 0}});
  // One, two and three blocks share a multiprocessor.
  for (const int count : {40, 250, 300}) {
    std::vector<int> lengths(count);
    for (int& length : lengths) length = random().integer(1, is_gpu() ? 130 : 9);
    check(kSplit, decode_chunks(lengths));
  }
}

TEST_P(AttentionVariantsTest, SplitHeadsVerifyAndPrefill) {
  for (const auto& chunks : {kDrafts, kCutDrafts, kLongDrafts, kPrefills, kCutPrefill}) {
    check(kSplit, chunks);
  }
  check(kSplit, kCutPrefill, {{.query_bound = 0}});
  check(kSplit, kPrefills, {{.query_bound = 200}});
}

TEST_P(AttentionVariantsTest, SplitHeadsTakeManyTilesInABlock) {
  bench().contend();
  check(kSplit, {{0, 0, is_gpu() ? 2100 : 150}, {1, 70, 72}});
}

TEST_P(AttentionVariantsTest, SplitHeadsTakeAnyGroupAndPage) {
  for (const AttentionShape& shape :
       {AttentionShape{2, 2, 512, 16}, {6, 2, 512, 32}, {16, 1, 512, 128}, {11, 1, 512, 256}}) {
    check(shape, kPrefills);
    check(shape, kDrafts);
  }
}

TEST_P(AttentionVariantsTest, SplitHeadsSeeOnlyTheirWindow) {
  check_each_step({4, 1, 512, 16, 37});
  check({4, 1, 512, 64, 700}, kCutPrefill, {{.query_bound = 0}});
}

TEST_P(AttentionVariantsTest, SplitHeadsReadAnFp8Cache) {
  const Variation fp8 = {{.query_bound = 1}, kFp8};
  also_tune("widen_tiles=9999");
  check_each_step(kSplit, fp8);
  if (GetParam().device != "cuda") return;
  also_tune("widen_tiles=0");
  check(kSplit, kPrefills, fp8);
  check({8, 2, 512, 32, 0, {}, false, 2}, kCutPrefill, fp8);
}

TEST_P(AttentionVariantsTest, SplitHeadsShareKeys) {
  check_shared_keys(kSplit);
  check_shared_keys(kSplit, {{.query_bound = 1}, kFp8});
}

TEST_P(AttentionVariantsTest, SinksCountOnce) {
  check_each_step(kNarrow, {{.sink_bound = 9}});
  check_shared_keys(kNarrow, {{.sink_bound = 9}});
  check_each_step({20, 1, 64, 64, 128}, {{.query_bound = 0, .sink_bound = 6}});
}

TEST_P(AttentionVariantsTest, SinksMayBeFarFromTheScores) {
  const Variation fp8 = {{.query_bound = 1, .sink_bound = 40}, kFp8};
  check_each_step(kNarrow, fp8);
  check_shared_keys(kNarrow, fp8);
  check(kNarrow, kPrefills, {{.sink_bound = 300}});
}

TEST_P(AttentionVariantsTest, PagesMayHaveGaps) {
  for (AttentionShape shape : {kNarrow, AttentionShape{4, 2, 256, 32}, kSplit}) {
    shape.foreign_heads = 3 * shape.kv_heads;
    for (const auto& chunks : {kDrafts, kPrefills}) {
      check(shape, chunks);
      check(shape, chunks, {{.query_bound = 1}, kFp8});
    }
  }
}

TEST_P(AttentionVariantsTest, RowsOfAWholeSpanSeeEachOther) {
  // The second chunk starts within the span, the third is short, and the last two lack it.
  const std::vector<Chunk> chunks = {
      {0, 0, 200}, {1, 96, 170}, {2, 144, 165}, {3, 161, 230}, {4, 20, 21}};
  constexpr Range kWhole = {23, 138};
  for (const int window : {0, 70}) {
    check({4, 2, 256, 16, window}, chunks, {{.whole = kWhole}});
    check({4, 2, 256, 16, window}, chunks, {{.query_bound = 1, .whole = kWhole}, kFp8});
  }
}

/// The CPU's vector code knows none of these variants, so one CPU stands for all.
std::vector<Backend> gpus_and_one_cpu() {
  std::vector<Backend> backends = all_backends();
  std::erase_if(backends, [](const Backend& backend) {
    return !backend.device.starts_with("cuda") &&
           (backend.device != "cpu" || backend.type != DType::kBFloat16);
  });
  return backends;
}

INSTANTIATE_TEST_SUITE_P(Ops, AttentionVariantsTest, ::testing::ValuesIn(gpus_and_one_cpu()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sailfin::harness
