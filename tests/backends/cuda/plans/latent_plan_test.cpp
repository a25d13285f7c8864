#include "backends/cuda/plans/latent_plan.h"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

namespace sailfin::cuda {
namespace {

constexpr AttentionShape kDeepSeek = {
    .query_heads = 128, .kv_heads = 1, .head_dim = 512, .page_size = 64, .latent = {64, 128, 128}};

/// Also writes the plan, in no more room than its limits give.
int expanded_heads(std::vector<SequenceSpan> spans, const Gpu& gpu = kH200) {
  Step step;
  for (SequenceSpan& span : spans) {
    span.first_row = std::exchange(step.rows, step.rows + span.query_count);
  }
  step.fit_to_spans(spans);
  const LatentPlanner planner(gpu, {}, kDeepSeek);
  std::vector<std::byte> plan(planner.plan_bytes({step.rows, static_cast<int>(spans.size())}));
  planner.write(spans, step, plan);
  return planner.expanded_heads(step);
}

SequenceSpan span(int rows, int context) {
  return {.query_count = rows, .context_length = context};
}

TEST(LatentPlanTest, ExpandsWhereManyRowsReadEachKey) {
  EXPECT_EQ(expanded_heads({span(2048, 2048), span(1, 100'000)}), 128);
  EXPECT_EQ(expanded_heads({span(4, 100'000), span(32, 32)}), 0);
  EXPECT_EQ(expanded_heads({span(200, 16'384)}), 0);
}

TEST(LatentPlanTest, ExpandsAsManyHeadsAsHaveRoom) {
  EXPECT_EQ(expanded_heads({span(1024, 16'384)}), 32);
  EXPECT_EQ(expanded_heads({span(8192, 160'000)}), 4);
  EXPECT_EQ(expanded_heads({span(8192, 1'000'000)}), 0);
}

TEST(LatentPlanTest, OnlyHopperExpands) {
  Gpu portable = kH200;
  portable.has.wgmma = false;
  EXPECT_EQ(expanded_heads({span(2048, 2048)}, portable), 0);
}

}  // namespace
}  // namespace sailfin::cuda
