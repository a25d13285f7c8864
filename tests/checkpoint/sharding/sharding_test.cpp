#include "checkpoint/sharding/sharding.h"

#include <gmock/gmock.h>

#include <vector>

#include "sailfin/error.h"

namespace sailfin {
namespace {

using ::testing::ElementsAre;

std::vector<std::int64_t> widths(std::int64_t total, int parts) {
  std::vector<std::int64_t> result(parts);
  for (int index = 0; index < parts; ++index) result[index] = share_of(total, parts, index).count;
  return result;
}

TEST(ShareOfTest, TakesTheWidestCutsThatStayBalanced) {
  EXPECT_THAT(widths(14336, 2), ElementsAre(7168, 7168));
  EXPECT_THAT(widths(8960, 4), ElementsAre(2304, 2304, 2176, 2176));
  EXPECT_THAT(widths(768, 4), ElementsAre(192, 192, 192, 192));
  EXPECT_THAT(widths(352, 2), ElementsAre(192, 160));
  EXPECT_THAT(widths(50257, 2), ElementsAre(25088, 25169));
  EXPECT_THAT(widths(64, 3), ElementsAre(32, 16, 16));
  EXPECT_THAT(widths(40, 3), ElementsAre(16, 16, 8));
}

TEST(ShareOfTest, CoversEverythingOnceAndLeavesNoneEmpty) {
  for (int parts = 1; parts <= 16; ++parts) {
    for (std::int64_t total = parts; total < 3000; ++total) {
      std::int64_t next = 0;
      for (int index = 0; index < parts; ++index) {
        const Range share = share_of(total, parts, index);
        ASSERT_TRUE(share.first == next && share.count > 0) << total << " in " << parts;
        ASSERT_TRUE(share.first % 16 == 0 || total / 16 < parts) << total << " in " << parts;
        next = share.end();
      }
      ASSERT_EQ(next, total);
    }
  }
}

TEST(ShareOfTest, RefusesMorePartsThanThereIsWidth) { EXPECT_THROW(share_of(3, 4, 0), Error); }

}  // namespace
}  // namespace sailfin
