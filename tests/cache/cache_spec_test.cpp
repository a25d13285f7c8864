#include "cache/cache_spec.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "cache/tiny_spec.h"

namespace sailfin {
namespace {

constexpr int kPageSize = 64;
constexpr int kLong = 131'072;
constexpr std::size_t kPlane = 2048;

/// Every `period`th layer sees all tokens.
std::vector<CacheNeed> mixed_layers(int layers, int period, int window) {
  std::vector<CacheNeed> needs;
  for (int layer = 1; layer <= layers; ++layer) {
    needs.push_back({layer % period == 0 ? 0 : window, {kPlane, kPlane}});
  }
  return needs;
}

TEST(CacheSpec, LikeLayersAreOneGroupThatWastesNothing) {
  std::vector<CacheNeed> needs(32, {0, {kPlane, kPlane}});
  needs[5].planes.push_back(256);
  const CacheSpec spec(needs, kPageSize, kLong);
  EXPECT_EQ(spec.groups(), 1);
  EXPECT_EQ(spec.bytes_per_token(), 64 * kPlane + 256);
  EXPECT_EQ(spec.blocks_for(129), 3);
  EXPECT_EQ(spec.longest_in(3, kLong), 192);
  EXPECT_EQ(spec.longest_in(0, kLong), 0);
}

TEST(CacheSpec, WindowLayersAreCutIntoGroupsAsLargeAsTheOthers) {
  const CacheSpec spec(mixed_layers(60, 6, 1024), kPageSize, kLong);
  EXPECT_EQ(spec.groups(), 6);
  EXPECT_EQ(spec.bytes_per_token(), 120 * kPlane);
  EXPECT_EQ(spec.pages_for(kLong), kLong / kPageSize + 5 * 18);
}

TEST(CacheSpec, NarrowPlanesShareWideOnes) {
  // Gemma 4 31B
  std::vector<CacheNeed> needs = mixed_layers(60, 6, 1024);
  for (CacheNeed& need : needs) {
    need.planes.assign(2, need.window == 0 ? 4096 : 8192);
    need.spreadable_planes = 2;
  }
  const CacheSpec spec(needs, kPageSize, kLong);
  EXPECT_EQ(spec.groups(), 11);
  EXPECT_EQ(spec.bytes_per_token(), 880 * 1024);
  EXPECT_LT(spec.pages_for(32'768) * spec.page_bytes(), 3.4 * (1 << 30));
}

TEST(CacheSpec, NoTwoSpreadPlanesOverlap) {
  std::mt19937 random(2);
  int spread_layers = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<CacheNeed> needs(1 + random() % 70);
    for (CacheNeed& need : needs) {
      const unsigned kind = random() % 3;
      need = {.window = static_cast<int>(kind * 100), .spreadable_planes = 2};
      need.planes.assign(2, kPlane * (1 + (kind + round + random() % 20 / 19) % 4));
      if (random() % 10 == 0) need.planes.push_back(4);
    }
    const CacheSpec spec(needs, kPageSize, kLong);
    ASSERT_LE(spec.groups(), CacheSpec::kMostGroups);
    // By group and plane, where the layers so far end.
    std::map<std::pair<int, int>, std::size_t> ends;
    for (std::size_t index = 0; index < needs.size(); ++index) {
      const CacheSpec::Layer& layer = spec.layers()[index];
      spread_layers += layer.spread > 1;
      for (std::size_t plane = 0; plane < needs[index].planes.size(); ++plane) {
        const std::size_t bytes = needs[index].planes[plane];
        const std::size_t room = spec.planes()[layer.planes.at(plane)];
        ASSERT_EQ(room, bytes * (plane < 2 ? layer.spread : 1));
        std::size_t& end = ends[{layer.group, layer.planes[plane]}];
        ASSERT_GE(layer.offsets.at(plane), end);
        end = layer.offsets[plane] + bytes;
        ASSERT_LE(end, room);
      }
    }
  }
  EXPECT_GT(spread_layers, 100);
}

TEST(CacheSpec, AFewWindowLayersAreNotWorthAGroup) {
  std::vector<CacheNeed> needs(29, {0, {kPlane, kPlane}});
  needs.back().window = 4096;
  const CacheSpec spec(needs, kPageSize, kLong);
  EXPECT_EQ(spec.groups(), 1);
  EXPECT_EQ(spec.window(0), 0);
}

TEST(CacheSpec, AWindowAloneBoundsNoContext) {
  const CacheSpec spec = spec_with_windows({48}, 16);
  EXPECT_EQ(spec.longest_in(5, kLong), kLong);
  EXPECT_EQ(spec.longest_in(4, kLong), 64);
}

TEST(CacheSpec, EachLayerGetsPlanesOfItsOwnAndAWindowThatCoversIt) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<CacheNeed> needs(1 + random() % 70);
    const unsigned kinds = 1 + random() % 15;
    for (CacheNeed& need : needs) {
      need.window = static_cast<int>(random() % kinds * 100);
      for (unsigned planes = 1 + random() % 3; planes > 0; --planes) {
        need.planes.push_back(kPlane << random() % 2);
      }
    }
    const CacheSpec spec(needs, kPageSize, kLong);
    ASSERT_LE(spec.groups(), CacheSpec::kMostGroups);
    std::set<std::pair<int, int>> taken;
    for (std::size_t index = 0; index < needs.size(); ++index) {
      const int group = spec.layers()[index].group;
      const std::vector<int>& planes = spec.layers()[index].planes;
      ASSERT_TRUE(spec.window(group) == 0 || spec.window(group) == needs[index].window);
      ASSERT_EQ(planes.size(), needs[index].planes.size());
      for (std::size_t plane = 0; plane < planes.size(); ++plane) {
        ASSERT_EQ(spec.planes()[planes[plane]], needs[index].planes[plane]);
        ASSERT_TRUE(taken.emplace(group, planes[plane]).second);
      }
    }
  }
}

}  // namespace
}  // namespace sailfin
