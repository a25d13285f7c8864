#include "backends/cuda/plans/skinny_plan.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace sailfin::cuda {
namespace {

constexpr Gpu kAda4090 = {
    .multiprocessors = 128, .has = capabilities_of(kAda), .shared_bytes = 99 * 1024};

TEST(SkinnyPlan, CoversEveryItemOnceAndFitsTheGpu) {
  constexpr std::array kOperands = {Operands::kDense, Operands::kFp8, Operands::kFp8Blocks,
                                    Operands::kMixed};
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  int planned = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Gpu& gpu = trial % 2 == 0 ? kH200 : kAda4090;
    const GemmShape shape = {.tokens = up_to(3),
                             .rows = std::int64_t{8} * up_to(1 << up_to(12)),
                             .columns = std::int64_t{16} * up_to(1 << up_to(11)),
                             .operands = kOperands.at(up_to(4) - 1),
                             .record_bytes = MixedLayout{.run_shift = up_to(4) - 1}.record_bytes()};
    const std::optional plan = plan_skinny_gemm(gpu, {}, shape);
    if (!plan) continue;
    ++planned;
    EXPECT_GE(plan->slices * plan->slice_items, plan->depth);
    EXPECT_LT((plan->slices - 1) * plan->slice_items, plan->depth) << "a slice needs a slot";
    EXPECT_LE(plan->slices * plan->strips, kMostSkinnyWarps);
    EXPECT_EQ(plan->input_offset % 16 + plan->input_pitch % 16 + plan->slot_bytes % 16, 0);
    EXPECT_LT(plan->shared_bytes, gpu.shared_bytes);
  }
  EXPECT_GT(planned, 800);
}

TEST(SkinnyPlan, OnHopperTakesSmallWeightsForOneTokenAndRouters) {
  const auto takes = [](const GemmShape& shape, const Tuning& tuning = {}) {
    return plan_skinny_gemm(kH200, tuning, shape).has_value();
  };
  EXPECT_TRUE(takes({1, 4096, 2048}));
  EXPECT_FALSE(takes({2, 4096, 2048}));
  EXPECT_FALSE(takes({1, 28672, 4096}));
  EXPECT_TRUE(takes({32, 128, 2048}));
  EXPECT_FALSE(takes({8192, 128, 2048}));
  EXPECT_FALSE(takes({1, 4096, 2048}, Tuning("deterministic=1")));
}

}  // namespace
}  // namespace sailfin::cuda
