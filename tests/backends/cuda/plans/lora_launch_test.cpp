#include "backends/cuda/plans/lora_launch.h"

#include <gtest/gtest.h>

#include <vector>

#include "ops/lora_plan.h"
#include "ops/workspace.h"

namespace sailfin::cuda {
namespace {

constexpr int kSlots = 8;
constexpr int kSlices = 2;
constexpr int kMostRows = 8192;

LoraLaunch launch_for(int rows, int columns, int factors, const Tuning& tuning,
                      const Gpu& gpu = kH200) {
  const Weight weight({.parts = {{.rows = 4096}}, .columns = columns});
  std::vector<std::byte> memory(lora_plan_bytes(rows, kSlots));
  return plan_lora(
      gpu, tuning, /*is_contended=*/false,
      {.linear = {.input = Matrix{.rows = rows, .columns = columns}, .weight = &weight},
       .site = {.factors = factors, .band_count = 1, .bands = {{{.rows = 4096}}}},
       .slots = {.slices = kSlices},
       .plan = write_lora_plan(std::vector<RowLora>(rows), kSlots, memory, memory.data())});
}

TEST(LoraLaunchTest, SplitsCoverTheColumnsAndFitTheWorkspace) {
  for (const Tuning& tuning : {Tuning(), Tuning("deterministic=1")}) {
    for (const int factors : {1, 3, 6}) {
      const std::size_t room =
          lora_partial_bytes({.limits = {kMostRows}, .lora = {factors, kSlices}}, tuning);
      for (const int columns : {8, 4096, 53248}) {
        const int lone_depth = launch_for(1, columns, factors, tuning).depth;
        for (const int rows : {1, 128, 255, 256, 2048, kMostRows}) {
          const LoraLaunch launch = launch_for(rows, columns, factors, tuning);
          EXPECT_EQ(ceil_div(columns, launch.depth), launch.splits);
          EXPECT_LE(sizeof(float) * launch.splits * rows * factors * kSlices * kSliceRank, room);
          EXPECT_TRUE(!tuning.is_deterministic() || launch.depth == lone_depth);
        }
      }
    }
  }
}

TEST(LoraLaunchTest, BlocksWaitForEachOtherOnlyIfAllCanRunAtOnce) {
  const LoraLaunch fused = launch_for(128, 14336, 3, {});
  EXPECT_TRUE(fused.is_fused);
  EXPECT_LE(fused.expand_blocks, kH200.multiprocessors);
  EXPECT_FALSE(launch_for(1, 4096, 3, {}, kH200.shared_by(2)).is_fused);
  EXPECT_FALSE(launch_for(256, 4096, 3, Tuning("lora_fused=999")).is_fused);
}

}  // namespace
}  // namespace sailfin::cuda
