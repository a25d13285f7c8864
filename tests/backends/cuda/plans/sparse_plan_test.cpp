#include "backends/cuda/plans/sparse_plan.h"

#include <gtest/gtest.h>

#include <tuple>
#include <vector>

#include "core/error.h"

namespace sailfin::cuda {
namespace {

constexpr AttentionShape kShape = {64, 4, 128, 128, 0, {16, 128, 0, 1}};

TEST(SparsePlanTest, SlicesHoldEachUnitOnce) {
  constexpr int kHeads = 3;
  for (const int rows : {1, 7, 16, 40}) {
    for (const int most : {1, 15, 16, 200}) {
      const Slices slices(rows, kHeads, most);
      int units = 0;
      for (int index = 0; index < slices.count(); ++index) {
        const Slice slice = slices.at(index);
        EXPECT_LE(slice.rows * slice.heads, most);
        EXPECT_EQ(slices.units_before(slice), units);
        for (int unit = 0; unit < slice.rows * slice.heads; ++unit, ++units) {
          EXPECT_EQ(slices.index_of(slice.first_row + unit % slice.rows,
                                    slice.first_head + unit / slice.rows),
                    index);
        }
      }
      EXPECT_EQ(units, rows * kHeads);
    }
  }
}

TEST(SparsePlanTest, ListsOnlyRowsThatLeaveBlocksOut) {
  const std::vector<SequenceSpan> sequences = {{0, 1, 2048, 0},
                                               {1, 1, 2049, 20},
                                               {2, 8192, 8192, 40},
                                               {8194, 9, 2048, 110},
                                               {8203, 1, 5000, 130}};
  const SparseWork work = SparsePlanner(Tuning(), kShape).list_work(sequences);
  std::vector<std::tuple<int, int, int>> runs;
  runs.reserve(work.runs.size());
  for (const RowRun& run : work.runs)
    runs.emplace_back(run.first_row, run.rows, run.first_position);
  EXPECT_EQ(runs, (decltype(runs){{2050, 2046, 2048}, {4096, 4096, 4094}, {8192, 2, 8190}}));
  ASSERT_EQ(work.decodes.size(), 2);
  EXPECT_EQ(work.decodes[0].end_block, 17);
  EXPECT_EQ(work.decodes[1].end_block, 17 + 40);
}

TEST(SparsePlanTest, APlanHasRoomForEveryCut) {
  const std::vector<SequenceSpan> sequences = {
      {0, 11, 9000, 0}, {11, 1, 9000, 0}, {12, 30, 9000, 0}};
  const SparsePlanner planner(Tuning("sparse_units=5"), kShape);
  EXPECT_LE(planner.plan(sequences).size(), planner.plan_bytes({.rows = 42, .sequences = 3}));
}

TEST(SparsePlanTest, ScratchStaysBoundedAtTheLargestLimits) {
  const SparsePlanner planner(Tuning(), kShape);
  EXPECT_LT(planner.scratch_bytes(32768, 1 << 20), std::size_t{640} << 20);
  EXPECT_EQ(planner.scratch_bytes(32768, 2048), 0);
}

TEST(SparsePlanTest, RefusesBlocksThatNoKernelTakes) {
  for (AttentionShape shape = kShape; const int size : {8, 256}) {
    shape.sparse.block_size = size;
    EXPECT_THROW(check_sparse_support(shape), Error);
  }
}

}  // namespace
}  // namespace sailfin::cuda
