#include "engine/draft/draft_policy.h"

#include <gtest/gtest.h>

#include "engine/draft/draft_settings.h"
#include "engine/gpu_costs.h"
#include "ops/slots.h"

namespace sailfin {
namespace {

constexpr int kLength = 1000;
constexpr int kLongMatch = 16;

DraftPolicy lookup_for(const StepCost& target, const char* config = "") {
  return {DraftSettings::settle({.speculative_config = config}, nullptr), target, std::nullopt};
}

int first_choice(const DraftPolicy& policy, int batch, int match = kLongMatch) {
  Acceptance acceptance;
  return policy.choose(acceptance, {batch, kLength, match});
}

TEST(DraftPolicy, AsksForFewerInALargerBatchAndAfterAShorterMatch) {
  const DraftPolicy policy = lookup_for(llama_cost());
  EXPECT_EQ(first_choice(policy, 1), 7);
  EXPECT_EQ(first_choice(policy, 64), 3);
  EXPECT_EQ(first_choice(policy, 129), 0);
  EXPECT_LT(first_choice(policy, 1, 2), 7);
  EXPECT_EQ(first_choice(policy, 1, 1), 0);
}

TEST(DraftPolicy, AsksForFewerWhenALongPrefixIsReadOnceForAll) {
  Acceptance acceptance;
  const auto drafts = [&](double read_share) {
    return lookup_for(llama_cost()).choose(acceptance, {64, 16'384, 2, read_share});
  };
  EXPECT_LT(drafts(0.03), drafts(1));
}

TEST(DraftPolicy, AsksForFewerWhereEachRowReachesMoreExperts) {
  const StepCost mixtral = gpu_cost_of(R"({"model_type": "mixtral", "vocab_size": 32000,
      "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32})");
  EXPECT_EQ(first_choice(lookup_for(mixtral), 1, 2), 0);
  EXPECT_GT(first_choice(lookup_for(llama_cost()), 1, 2), 0);
}

TEST(DraftPolicy, DraftsThatAlwaysFailCostUnderThreePercentAndAreStillTried) {
  const DraftPolicy policy = lookup_for(llama_cost());
  constexpr int kSteps = 1000;
  for (const int batch : {1, 8, 64}) {
    Acceptance acceptance;
    double seconds = 0;
    int late_trials = 0;
    for (int step = 0; step < kSteps; ++step) {
      const int drafts = policy.choose(acceptance, {batch, kLength, kLongMatch});
      DraftPolicy::learn(acceptance, drafts, 0);
      seconds += llama_cost().seconds(batch, 1 + drafts, kLength) * (drafts > 0 ? 1.04 : 1);
      if (step > kSteps / 2 && drafts > 0) ++late_trials;
    }
    EXPECT_LT(seconds, 1.03 * kSteps * llama_cost().seconds(batch, 1, kLength)) << batch;
    EXPECT_GT(late_trials, 0) << batch;
  }
}

TEST(DraftPolicy, ObeysTheLimitsOfTheConfig) {
  const DraftPolicy policy = lookup_for(llama_cost(), R"({"num_speculative_tokens": 3,
      "num_speculative_tokens_per_batch_size": [[1, 2, 3], [4, 4, 1], [6, 9, 0]]})");
  for (const auto& [batch, drafts] : {std::pair(1, 3), {3, 3}, {5, 1}, {6, 0}, {20, 0}}) {
    EXPECT_EQ(first_choice(policy, batch), drafts) << batch;
  }
}

TEST(DraftPolicy, IgnoresFailuresAndMatchesIfItIsNotToAdapt) {
  const DraftPolicy policy = lookup_for(llama_cost(), R"({"enable_adaptive_verification": false})");
  Acceptance acceptance;
  for (int step = 0; step < 100; ++step) {
    ASSERT_EQ(policy.choose(acceptance, {1, kLength, kLongMatch}), 7);
    DraftPolicy::learn(acceptance, 7, 0);
  }
  EXPECT_EQ(first_choice(policy, 1, 0), 7);
}

TEST(DraftPolicy, PinnedAcceptanceHasTheMeanThatWasAskedFor) {
  const auto mean_of = [](const Speculation& asked) {
    constexpr int kSteps = 20'000;
    double total = 0;
    for (int position = 0; position < kSteps; ++position)
      total += pinned_drafts(asked, 1, position);
    return total / kSteps;
  };
  EXPECT_NEAR(mean_of({.pinned_length = 3.39}), 2.39, 0.02);
  EXPECT_NEAR(mean_of({.pinned_rates = {0.8, 0.5, 0.1}}), 1.4, 0.02);
  EXPECT_EQ(mean_of({}), SampledRun::kUnpinned);
}

}  // namespace
}  // namespace sailfin
