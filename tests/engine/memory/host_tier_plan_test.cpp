#include "engine/memory/host_tier_plan.h"

#include <gtest/gtest.h>

namespace sailfin {
namespace {

constexpr std::size_t kGiB = std::size_t{1} << 30;
constexpr int kPagesPerGiB = 128;

/// Of each rank's tier, beside a KV cache of 10 GiB.
double gibibytes(HostTierSize asked, std::size_t available, const Layout& layout = {}) {
  const CacheSpec spec(std::vector<CacheNeed>{{0, {128 << 10}}}, 64, 131072);
  asked.most_share = 0.8;
  const Settings settings = {.device = DeviceKind::kCuda, .layout = layout, .host_tier = asked};
  return 1.0 * plan_host_pages(settings, spec, 10 * kPagesPerGiB, {1024 * kGiB, available * kGiB}) /
         kPagesPerGiB;
}

TEST(HostTierPlan, TheDefaultIsAQuarterOfWhatIsAvailableAndAtMost64GibibytesInAll) {
  EXPECT_EQ(gibibytes({}, 100), 0);
  EXPECT_EQ(gibibytes({.has_default = true}, 100), 25);
  EXPECT_EQ(gibibytes({.has_default = true}, 1000), 64);
  EXPECT_EQ(gibibytes({.has_default = true}, 64, {.replicas = 2, .tp_size = 4}), 2);
  EXPECT_EQ(gibibytes({.has_default = true}, 64, {.tp_size = 8, .nodes = 2}), 4);
  EXPECT_EQ(gibibytes({.has_default = true}, 1000, {.tp_size = 8, .nodes = 2}), 8);
}

TEST(HostTierPlan, ASizeIsForEachDpRankAndWinsOverARatio) {
  EXPECT_EQ(gibibytes({.gibibytes = 80}, 128), 80);
  EXPECT_EQ(gibibytes({.gibibytes = 80}, 1000, {.replicas = 2, .tp_size = 4}), 20);
  EXPECT_EQ(gibibytes({.ratio = 2, .has_default = true}, 128), 20);
  EXPECT_EQ(gibibytes({.gibibytes = 0, .ratio = 2, .has_default = true}, 128), 0);
}

TEST(HostTierPlan, MoreThanTheHostHasIsCut) {
  EXPECT_EQ(gibibytes({.gibibytes = 1e30}, 100), 80);
  EXPECT_EQ(gibibytes({.ratio = 9}, 100, {.replicas = 2}), 40);
}

}  // namespace
}  // namespace sailfin
