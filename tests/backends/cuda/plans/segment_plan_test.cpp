#include "backends/cuda/plans/segment_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace sailfin::cuda {
namespace {

constexpr Gpu kGpu = {.multiprocessors = 132};
constexpr int kBundles = 8;

std::vector<DecodeSequence> rows_of(int count, int first_key, int end_key) {
  std::vector<DecodeSequence> rows(count);
  for (int row = 0; row < count; ++row) rows[row] = {row, 0, first_key, end_key + row};
  return rows;
}

/// Each row must be whole, or in exactly its segments, with partials that no other has.
std::vector<SegmentRun> checked_plan(const std::vector<DecodeSequence>& rows) {
  std::vector<SegmentRun> runs = plan_segment_runs(rows, kBundles, kGpu);
  std::ranges::sort(runs, {},
                    [](const auto& run) { return std::pair(run.keys.row, run.piece.index); });
  std::set<int> partials;
  auto run = runs.begin();
  for (const DecodeSequence& row : rows) {
    int key = row.first_key;
    for (int index = 0, count = run->piece.count; index < count; ++index, ++run) {
      EXPECT_EQ(run->keys.first_key, key);
      key = count == 1 ? row.end_key : std::min(segment_end(key), row.end_key);
      EXPECT_EQ(run->keys.end_key, key);
      EXPECT_TRUE(count == 1 || partials.insert(run->piece.first_partial + index).second);
    }
    EXPECT_EQ(key, row.end_key);
  }
  EXPECT_EQ(run, runs.end());
  EXPECT_TRUE(partials.empty() || *partials.rbegin() < kSegmentPartials / kBundles);
  return runs;
}

TEST(SegmentPlanTest, EveryKeyOfASegmentKnowsItsEnd) {
  int segments = 0;
  for (int start = 0; start < 1 << 20; start = segment_end(start), ++segments) {
    EXPECT_EQ(start % kShortestSegment, 0);
    EXPECT_EQ(segment_end(segment_end(start) - 1), segment_end(start));
  }
  EXPECT_EQ(segments, 144);
}

TEST(SegmentPlanTest, CutsALoneRow) {
  EXPECT_EQ(checked_plan(rows_of(1, 0, 4096)).size(), 16U);
  EXPECT_EQ(checked_plan(rows_of(1, 250, 513)).size(), 3U);
}

TEST(SegmentPlanTest, KeepsManyShortRowsWhole) {
  EXPECT_EQ(checked_plan(rows_of(512, 0, 300)).size(), 512U);
}

TEST(SegmentPlanTest, CutsOnlyAsManyRowsAsHavePartials) {
  const std::size_t runs = checked_plan(rows_of(64, 0, 100'000)).size();
  EXPECT_GT(runs, 64U);
  EXPECT_LE(runs, 64U + kSegmentPartials / kBundles);
}

}  // namespace
}  // namespace sailfin::cuda
