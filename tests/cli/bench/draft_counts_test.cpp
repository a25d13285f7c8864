#include "cli/bench/draft_counts.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "cli/bench/report.h"

namespace sailfin::bench {
namespace {

TEST(DraftCounts, ABenchmarkSpeculatesOnlyWhenAsked) {
  EXPECT_EQ(with_speculation_if_asked({}).speculative_config, "none");
  EXPECT_EQ(with_speculation_if_asked({.speculative_config = "{}"}).speculative_config, "{}");
}

TEST(DraftCounts, PinnedAcceptanceIsLabelled) {
  const EngineOptions pinned = {.speculative_config = R"({"method": "ngram",
      "rejection_sample_method": "synthetic", "synthetic_acceptance_length": 3})"};
  const auto table = [](const EngineOptions& options) {
    const EngineStats after = {.accepted_tokens = 20, .decode_steps = 10};
    return Report({}, true).table(draft_figures({}, after, pins_acceptance(options)), "");
  };
  EXPECT_THAT(table(pinned), testing::ContainsRegex("Tokens a step \\(pinned\\): +3.00"));
  EXPECT_THAT(table({}), testing::ContainsRegex("Tokens a step: +3.00"));
}

TEST(DraftCounts, AnAbsurdPageSizesNothing) {
  const auto counts = read_draft_counts(
      "vllm:spec_decode_num_drafts_total inf\n"
      "vllm:spec_decode_num_accepted_tokens_total NaN\n"
      "vllm:spec_decode_num_accepted_tokens_per_pos_total{position=\"99999999999\"} 1\n");
  ASSERT_TRUE(counts);
  EXPECT_GT(counts->drafts, 0);
  EXPECT_EQ(counts->accepted_tokens, 0);
  EXPECT_THAT(counts->accepted_tokens_by_position, testing::IsEmpty());
}

}  // namespace
}  // namespace sailfin::bench
