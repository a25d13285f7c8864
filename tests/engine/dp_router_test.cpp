#include "engine/dp_router.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace sailfin {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Gt;

constexpr int kPageSize = 16;

std::vector<TokenId> prompt_from(TokenId first, int pages) {
  std::vector<TokenId> prompt(pages * kPageSize + 1);
  std::iota(prompt.begin(), prompt.end(), first);
  return prompt;
}

TEST(DpRouter, NewPromptsGoToTheLightestRank) {
  DpRouter router(3, kPageSize, 100);
  const std::vector<std::int64_t> none(3);
  EXPECT_EQ(router.route(prompt_from(0, 2), 5, none), 0);
  for (int i = 1; i <= 6; ++i) router.route(prompt_from(100 * i, 2), 1, none);
  EXPECT_THAT(router.routed(), ElementsAre(5, 3, 3));
  EXPECT_EQ(router.route(prompt_from(900, 2), 1, std::vector<std::int64_t>{5, 0, 0}), 0);
}

TEST(DpRouter, AConversationReturnsToItsRankUntilThatHasForgottenIt) {
  DpRouter router(2, kPageSize, 50);
  const auto route = [&](TokenId first, int pages) {
    const std::vector<std::int64_t> all_ended = router.routed();
    return router.route(prompt_from(first, pages), 1, all_ended);
  };
  EXPECT_EQ(route(0, 3), 0);
  EXPECT_EQ(route(0, 4), 0);
  EXPECT_EQ(route(0, 5), 0);
  for (int i = 1; i <= 6; ++i) route(1000 * i, 40);
  ASSERT_THAT(router.routed(), ElementsAre(5, 4));
  EXPECT_EQ(route(0, 6), 1);
}

TEST(DpRouter, APromptOfAnotherScopeIsNew) {
  DpRouter router(2, kPageSize, 50);
  const std::vector<std::int64_t> none(2);
  EXPECT_EQ(router.route(prompt_from(0, 3), 1, none, "first"), 0);
  EXPECT_EQ(router.route(prompt_from(0, 3), 1, none, "first"), 0);
  EXPECT_EQ(router.route(prompt_from(0, 3), 1, none, "second"), 1);
}

TEST(DpRouter, APrefixThatAllShareStillSpreads) {
  DpRouter router(4, kPageSize, 100);
  for (int i = 0; i < 100; ++i) router.route(prompt_from(0, 8), 1, std::vector<std::int64_t>(4));
  EXPECT_THAT(router.routed(), Each(Gt(20)));
}

}  // namespace
}  // namespace sailfin
