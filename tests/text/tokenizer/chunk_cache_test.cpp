#include "text/tokenizer/chunk_cache.h"

#include <gtest/gtest.h>

#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace sailfin {
namespace {

using Context = ChunkCache::Context;
using Ids = std::vector<TokenId>;

constexpr std::size_t kMostBytes = 64 << 10;

std::optional<Ids> find(ChunkCache& cache, std::string_view salt, std::string_view text,
                        Context context = Context::kSeam) {
  Ids ids;
  return ChunkCache::Scope(cache, salt).find(text, context, ids) ? std::optional(ids)
                                                                 : std::nullopt;
}

void keep(ChunkCache& cache, std::string_view salt, std::string_view text, const Ids& ids) {
  ChunkCache::Scope(cache, salt).keep(text, Context::kSeam, ids);
}

TEST(ChunkCache, FindsAChunkOnlyUnderItsSaltAndContext) {
  ChunkCache cache({.most_bytes = kMostBytes});
  keep(cache, "ours", "text", {1, 2});
  EXPECT_EQ(find(cache, "theirs", "text"), std::nullopt);
  EXPECT_EQ(find(cache, "", "text"), std::nullopt);
  EXPECT_EQ(find(cache, "ours", "text", Context::kNothing), std::nullopt);
  keep(cache, "theirs", "text", {3});
  EXPECT_EQ(find(cache, "ours", "text"), Ids({1, 2}));
}

TEST(ChunkCache, TrustsNoHash) {
  ChunkCache cache({.most_bytes = kMostBytes, .hash = [](std::string_view) { return 0UL; }});
  keep(cache, "ours", "text", {1});
  EXPECT_EQ(find(cache, "ours", "test"), std::nullopt);
  EXPECT_EQ(find(cache, "sour", "text"), std::nullopt);
  const std::size_t held = cache.stats().held_bytes;
  keep(cache, "ours", "test", {2});
  EXPECT_EQ(find(cache, "ours", "test"), Ids({2}));
  EXPECT_EQ(cache.stats().held_bytes, held);
}

TEST(ChunkCache, StaysWithinItsBytesAndKeepsWhatIsUsed) {
  ChunkCache cache({.most_bytes = kMostBytes});
  keep(cache, "", "used", {1});
  keep(cache, "", "unused", {2});
  const auto text_of = [](int i) { return std::to_string(i) + std::string(1000, 'x'); };
  constexpr int kChunks = 1000;
  for (int i = 0; i < kChunks; ++i) {
    keep(cache, "", text_of(i), Ids(250));
    ASSERT_LE(cache.stats().held_bytes, kMostBytes);
    ASSERT_EQ(find(cache, "", "used"), Ids({1}));
  }
  keep(cache, "", std::string(kMostBytes, 'x'), {});
  EXPECT_EQ(find(cache, "", "unused"), std::nullopt);
  std::size_t bytes = 0;
  for (int i = 0; i < kChunks; ++i) bytes += find(cache, "", text_of(i)) ? 2000 : 0;
  EXPECT_LE(bytes, kMostBytes);
  EXPECT_GT(bytes, kMostBytes * 3 / 4);
}

TEST(ChunkCache, KeepsNothingFromBeforeItWasCleared) {
  ChunkCache cache({.most_bytes = kMostBytes});
  keep(cache, "", "done", {1});
  const ChunkCache::Scope under_way(cache, "");
  cache.clear();
  under_way.keep("late", Context::kSeam, Ids{2});
  EXPECT_EQ(find(cache, "", "done"), std::nullopt);
  EXPECT_EQ(find(cache, "", "late"), std::nullopt);
  EXPECT_EQ(cache.stats().held_bytes, 0);
}

TEST(ChunkCache, ServesManyThreads) {
  ChunkCache cache({.most_bytes = kMostBytes});
  const auto work = [&](int seed) {
    std::mt19937 chance(seed);
    for (int round = 0; round < 20'000; ++round) {
      const auto id = static_cast<TokenId>(chance() % 300);
      const Ids wanted(id, id);
      const std::optional<Ids> found = find(cache, "", std::to_string(id));
      ASSERT_EQ(found.value_or(wanted), wanted);
      if (!found) keep(cache, "", std::to_string(id), wanted);
      if (chance() % 5000 == 0) cache.clear();
    }
  };
  {
    const std::jthread others[] = {std::jthread(work, 1), std::jthread(work, 2)};
    work(3);
  }
  EXPECT_GT(cache.stats().found_bytes, 0);
  EXPECT_LE(cache.stats().held_bytes, kMostBytes);
}

}  // namespace
}  // namespace sailfin
