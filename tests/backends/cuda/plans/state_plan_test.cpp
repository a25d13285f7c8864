#include "backends/cuda/plans/state_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "backends/cuda/plans/op_limits.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(StatePlan, CutsEachPrefillIntoChunksOfWhichOneEndsAtItsSnapshot) {
  constexpr int kPosition = 1000;
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<StateSpan> spans(1 + random() % 6);
    int rows = 0;
    for (StateSpan& span : spans) {
      span = {.first_row = rows, .rows = 1 + static_cast<int>(random() % 200)};
      if (random() % 3 != 0) span.snapshot = 0;
      span.snapshot_position = kPosition - 3 + static_cast<int>(random() % (span.rows + 6));
      rows += span.rows;
    }
    std::vector<std::byte> plan(state_plan_size({rows, static_cast<int>(spans.size())}));
    write_state_plan({}, spans, plan);

    const auto& header = *reinterpret_cast<const StatePlanHeader*>(plan.data());
    ASSERT_EQ(header.spans, spans.size());
    const auto* planned = reinterpret_cast<const StateSpan*>(&header + 1);
    std::vector<int> done(spans.size());
    for (const ChunkName& name :
         std::span(reinterpret_cast<const ChunkName*>(planned + header.spans), header.chunks)) {
      const StateSpan& span = planned[name.span];
      const ChunkRange chunk = ChunkCuts(span, kPosition).chunk(name.index);
      const int snapshot = span.snapshot == kNoState ? 0 : span.snapshot_position - kPosition;
      EXPECT_EQ(chunk.begin, done[name.span]);
      EXPECT_LE(chunk.rows(), kChunkRows);
      EXPECT_FALSE(chunk.begin < snapshot && snapshot < chunk.end);
      done[name.span] = chunk.end;
    }
    for (int i = 0; i < header.spans; ++i) {
      EXPECT_EQ(i<header.chunked_spans, planned[i].rows> kMostDecodeRows);
      EXPECT_EQ(done[i], i < header.chunked_spans ? planned[i].rows : 0);
    }
  }
}

TEST(StatePlan, HasNoChunksIfDeterministic) {
  const StateSpan span = {.rows = 500};
  std::vector<std::byte> plan(state_plan_size({500, 1}));
  write_state_plan(Tuning("deterministic=1"), {&span, 1}, plan);
  EXPECT_EQ(reinterpret_cast<const StatePlanHeader*>(plan.data())->chunked_spans, 0);
}

TEST(StatePlan, RefusesAStepBeyondItsLimits) {
  const StateSpan span = {.rows = 500};
  std::vector<std::byte> plan(state_plan_size({64, 1}));
  EXPECT_THROW(write_state_plan({}, {&span, 1}, plan), Error);
}

TEST(StatePlan, NamesTheShapesThatHaveNoKernels) {
  EXPECT_NO_THROW(check_delta_net_support({16, 48, 128, 128, 4}));
  EXPECT_THAT([] { check_delta_net_support({16, 48, 128, 64, 4}); },
              ThrowsMessage<Error>(HasSubstr("values of 64")));
  EXPECT_THAT([] { check_delta_net_support({1, 9, 128, 128, 4}); },
              ThrowsMessage<Error>(HasSubstr("9 value heads")));
}

}  // namespace
}  // namespace sailfin::cuda
