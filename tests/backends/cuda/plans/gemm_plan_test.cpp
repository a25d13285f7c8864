#include "backends/cuda/plans/gemm_plan.h"

#include <gtest/gtest.h>

#include <array>

namespace sailfin::cuda {
namespace {

GemmShape four_bits(int tokens, int rows, int columns) {
  return {.tokens = tokens,
          .rows = rows,
          .columns = columns,
          .operands = Operands::kMixed,
          .record_bytes = MixedLayout{.run_shift = 3}.record_bytes(),
          .is_additive = true};
}

void expect_runnable(const Gpu& gpu, const GemmShape& shape, const GemmPlan& plan) {
  ASSERT_GT(plan.blocks, 0);
  EXPECT_LE(plan.shared_bytes(), kMaxSharedBytes);
  EXPECT_GE(plan.stages, 2);
  EXPECT_LE(plan.stages, kMaxStages);
  ASSERT_EQ(plan.blocks % plan.team_blocks(), 0);
  const int clusters = plan.blocks / plan.team_blocks();
  EXPECT_GE(clusters, 1);
  EXPECT_LE(clusters, plan.tiles(shape));
  EXPECT_LE(plan.blocks, gpu.multiprocessors);
  EXPECT_LE(plan.groups() * plan.slices, most_warpgroups(plan.operands, plan.tile_tokens));
  EXPECT_EQ(plan.boxes % plan.slices, 0);
  if (plan.split * plan.slices == 1) return;
  EXPECT_EQ(clusters, plan.tiles(shape));
  EXPECT_LE(plan.split, plan.depth(shape));
  EXPECT_LE(plan.inbox_bytes(), plan.ring_bytes());
}

TEST(GemmPlanTest, BesideACollectiveLongProductsClaimTheirTiles) {
  GemmShape shape = {.tokens = 4096, .rows = 6144, .columns = 4096};
  EXPECT_FALSE(plan_gemm(kH200, Tuning("cublas=0"), shape).value_or(GemmPlan()).claims_tiles);
  shape.is_contended = true;
  EXPECT_TRUE(plan_gemm(kH200, Tuning("cublas=0"), shape).value_or(GemmPlan()).claims_tiles);
  shape.columns = 64;
  EXPECT_FALSE(plan_gemm(kH200, Tuning("cublas=0"), shape).value_or(GemmPlan()).claims_tiles)
      << "the loader would run too many tiles ahead";
}

TEST(GemmPlanTest, EveryShapeGetsALaunchThatFitsItsBudget) {
  constexpr std::array kSizes = {8, 72, 576, 1536, 4096, 14344, 128256};
  const Tuning tuning("cublas=0,atomic=1");
  for (const int budget : {1, 7, 116, 132}) {
    Gpu gpu = kH200;
    gpu.multiprocessors = budget;
    for (const int tokens : {1, 16, 17, 33, 100, 128, 129, 257, 1000, 32768}) {
      for (const int rows : kSizes) {
        for (const int columns : kSizes) {
          SCOPED_TRACE(::testing::Message()
                       << tokens << " by " << rows << " x " << columns << " on " << budget);
          GemmShape largest_records = four_bits(tokens, rows, columns);
          largest_records.record_bytes = MixedLayout{Coding::kInt8, true}.record_bytes();
          for (const GemmShape& shape :
               {GemmShape{tokens, rows, columns},
                GemmShape{tokens, rows, columns, false, Operands::kFp8Blocks},
                four_bits(tokens, rows, columns), largest_records}) {
            expect_runnable(gpu, shape, plan_gemm(gpu, tuning, shape).value_or(GemmPlan()));
          }
        }
      }
    }
  }
}

TEST(GemmPlanTest, ANarrowWeightStillReachesMostMultiprocessors) {
  for (const int tokens : {1, 16, 64, 128}) {
    for (const GemmShape& shape : {GemmShape{tokens, 4096, 14336}, GemmShape{tokens, 1536, 8960}}) {
      EXPECT_GE(plan_gemm(kH200, {}, shape).value_or(GemmPlan()).blocks, 90) << tokens;
    }
  }
}

TEST(GemmPlanTest, AtomicSumsNeedLeaveAndANarrowOutputWithoutAGate) {
  const auto is_atomic = [](const char* tuning, const GemmShape& shape) {
    return plan_gemm(kH200, Tuning(tuning), shape).value_or(GemmPlan()).meeting == Meeting::kAtomic;
  };
  for (const int tokens : {1, 8, 16, 64}) {
    GemmShape down = four_bits(tokens, 1536, 8960);
    EXPECT_TRUE(is_atomic("atomic=1", down)) << tokens;
    EXPECT_FALSE(is_atomic("atomic=0", down));
    EXPECT_FALSE(is_atomic("", down));
    down.is_additive = false;
    EXPECT_FALSE(is_atomic("atomic=1", down));
  }
  EXPECT_FALSE(is_atomic("atomic=1", four_bits(8192, 1536, 8960)));
  EXPECT_FALSE(is_atomic("atomic=1", four_bits(1, 28672, 4096)));
}

TEST(GemmPlanTest, CublasKeepsOtherGpusAndLargePlainProducts) {
  EXPECT_FALSE(plan_gemm({108, false}, {}, {1, 4096, 4096}));
  EXPECT_FALSE(plan_gemm(kH200, {}, {8192, 28672, 4096, false}));
  EXPECT_TRUE(plan_gemm(kH200, {}, {8192, 28672, 4096, true}));
}

}  // namespace
}  // namespace sailfin::cuda
