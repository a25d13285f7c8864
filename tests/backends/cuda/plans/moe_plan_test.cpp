#include "backends/cuda/plans/moe_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace sailfin::cuda {
namespace {

/// With routing that favours the first `favoured` experts.
std::int64_t count_segments(const MoeShape& shape, int tile_tokens, int favoured) {
  std::mt19937 random(favoured);
  std::vector<int> experts(favoured);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<int> counts(favoured);
  for (int token = 0; token < shape.tokens; ++token) {
    std::ranges::shuffle(experts, random);
    for (int choice = 0; choice < shape.top_k; ++choice) ++counts[experts[choice]];
  }
  std::int64_t segments = 0;
  for (int expert = 0; expert < std::min(favoured, shape.local_experts.value); ++expert) {
    segments += ceil_div(counts[expert], tile_tokens);
  }
  return segments;
}

TEST(MoePlanTest, NoRoutingHasMoreSegmentsThanThePlanAllows) {
  for (const int tokens : {1, 2, 9, 100, 700}) {
    for (const int local : {1, 5, 64}) {
      const MoeShape shape = {tokens, 4, {64}, {local}};
      const GroupedShape grouped = plan_segments(kH200, shape);
      EXPECT_LE(grouped.segments, grouped.most_segments);
      for (const int favoured : {4, 5, 17, 64}) {
        EXPECT_LE(count_segments(shape, grouped.tile_tokens, favoured), grouped.most_segments)
            << tokens << " tokens on " << favoured << " experts, of which " << local
            << " are local";
      }
    }
  }
}

TEST(MoePlanTest, AStepWhoseOutputsPass31BitsHasASegmentForEveryChoice) {
  const MoeShape shape = {70'000, 8, {128}, {128}};
  const GroupedShape grouped = plan_segments(kH200, shape);
  EXPECT_GE(grouped.most_segments * grouped.tile_tokens, shape.tokens * shape.top_k);
  for (const int favoured : {8, 9, 128}) {
    EXPECT_LE(count_segments(shape, grouped.tile_tokens, favoured), grouped.most_segments);
  }
}

TEST(MoePlanTest, TheGlobalCountSetsTheWidthAndTheLocalOneTheWork) {
  const GroupedShape whole = plan_segments(kH200, {512, 8, {128}, {128}});
  const GroupedShape quarter = plan_segments(kH200, {512, 8, {128}, {32}});
  EXPECT_EQ(whole.tile_tokens, 64);
  EXPECT_EQ(quarter.tile_tokens, 64);
  EXPECT_EQ(whole.segments, 128);
  EXPECT_EQ(quarter.segments, 32);
}

TEST(MoePlanTest, EveryStepGetsALaunchThatNeverSplitsOrWaitsForAnAbsentBlock) {
  for (const int tokens : {1, 3, 16, 128, 1000, 131072}) {
    for (const Operands operands : {Operands::kDense, Operands::kFp8, Operands::kMixed}) {
      GemmShape shape = {.rows = 1536,
                         .columns = 2048,
                         .operands = operands,
                         .record_bytes = MixedLayout().record_bytes()};
      shape.grouped =
          plan_segments(kH200, {tokens, 8, {128}, {128}, operands == Operands::kMixed ? 2 : 0});
      shape.grouped.gathers = can_gather(operands, shape.grouped.tile_tokens);
      shape.tokens = shape.grouped.longest;
      const GemmPlan plan = plan_gemm(kH200, {}, shape).value_or(GemmPlan());
      ASSERT_EQ(plan.tile_tokens, shape.grouped.tile_tokens) << tokens;
      EXPECT_EQ(plan.split, 1);
      EXPECT_TRUE(plan.pair == 1 || !shape.grouped.gathers);
      const std::int64_t most_tiles = plan.row_tiles(shape) * shape.grouped.most_segments;
      EXPECT_TRUE(plan.slices == 1 || plan.blocks == most_tiles * plan.pair) << tokens;
    }
  }
}

}  // namespace
}  // namespace sailfin::cuda
