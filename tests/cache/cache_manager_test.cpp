#include "cache/cache_manager.h"

#include <gtest/gtest.h>

#include <numeric>
#include <string>
#include <vector>

#include "cache/tiny_spec.h"

namespace sailfin {
namespace {

constexpr int kPageSize = 2;
constexpr int kLongest = 1000;
using Tokens = std::vector<TokenId>;

Tokens counting(TokenId first, int length) {
  Tokens tokens(length);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

class Cache : public CacheManager {
 public:
  Cache(const std::vector<int>& windows, int blocks)
      : CacheManager(spec_with_windows(windows, kPageSize), blocks, kLongest,
                     /*caches_prefixes=*/true) {}

  int cached_tokens(const Tokens& tokens, const std::string& scope = "") {
    return static_cast<int>(match(scope, tokens).prefixes.size()) * kPageSize;
  }

  /// Computes the tokens one by one.
  PageTable hold(const Tokens& tokens, const std::string& scope = "") {
    const int length = static_cast<int>(tokens.size());
    PageTable table;
    admit(table, {}, length);
    for (int position = 0; position < length; ++position) {
      slide(table, position);
      EXPECT_EQ(grow(table, position + 1), position + 1);
      publish(table, scope, std::span(tokens).first(position + 1));
    }
    return table;
  }

  void serve(const Tokens& tokens, const std::string& scope = "") {
    PageTable table = hold(tokens, scope);
    release(table);
  }
};

TEST(PrefixTree, FindsAPrefixOnlyByItsParentAndAllItsTokens) {
  // With two buckets, one of each pair of these keys collides.
  PrefixTree tree(3, kPageSize);
  const PrefixId root = tree.add_root("");
  const PrefixId prefix = tree.add(root, Tokens{1, 2});
  EXPECT_EQ(tree.find(root, Tokens{1, 2}), prefix);
  EXPECT_EQ(tree.find(root + 2, Tokens{1, 2}), kNoPrefix);
  for (TokenId last = 3; last < 30; ++last) EXPECT_EQ(tree.find(root, Tokens{1, last}), kNoPrefix);
  tree.let_go(root);
  EXPECT_EQ(tree.find_root(""), root);
  tree.let_go(prefix);
  EXPECT_EQ(tree.size(), 0);
  EXPECT_EQ(tree.find_root(""), kNoPrefix);
}

TEST(PrefixTree, FindsOlderChildrenAndNoneThatIsGone) {
  PrefixTree tree(3, kPageSize);
  const PrefixId root = tree.add_root("");
  const PrefixId older = tree.add(root, Tokens{1, 2});
  const PrefixId newer = tree.add(root, Tokens{3, 4});
  EXPECT_EQ(tree.find(root, Tokens{1, 2}), older);
  tree.let_go(newer);
  EXPECT_EQ(tree.find(root, Tokens{3, 4}), kNoPrefix);
  ASSERT_EQ(tree.add(older, Tokens{3, 4}), newer);
  EXPECT_EQ(tree.find(root, Tokens{3, 4}), kNoPrefix);
}

TEST(CacheManager, TakesFreePagesFirstAndThenTheLeastRecentlyUsed) {
  Cache cache({0}, 3);
  cache.serve({1, 1});
  cache.serve({2, 2});
  PageTable again;
  cache.admit(again, cache.match("", Tokens{1, 1}), 2);
  cache.release(again);
  cache.serve({3, 3});
  EXPECT_EQ(cache.cached_tokens({2, 2}), 2);
  cache.serve({4, 4});
  EXPECT_EQ(cache.cached_tokens({2, 2}), 0);
  EXPECT_EQ(cache.cached_tokens({1, 1}), 2);
}

TEST(CacheManager, ATwinIsNotKept) {
  Cache cache({0}, 2);
  const PageTable original = cache.hold({1, 2});
  cache.serve({1, 2});
  EXPECT_EQ(cache.pool().free_pages(), 1);
}

TEST(CacheManager, APrefixOutlivesItsPageAndServesAgainOnceThatIsComputed) {
  Cache cache({0}, 3);
  cache.serve({1, 2});
  // Its first page is a twin, so the published one is the oldest.
  cache.serve({1, 2, 3, 4});
  PageTable other = cache.hold({7, 8, 9});
  cache.release(other);
  EXPECT_EQ(cache.cached_tokens({1, 2, 3, 4}), 0);
  cache.serve({1, 2});
  EXPECT_EQ(cache.cached_tokens({1, 2, 3, 4}), 4);
}

TEST(CacheManager, AWindowGivesBackItsPagesAndIsFoundThroughTheirPrefixes) {
  Cache cache({5}, 6);
  const Tokens text = counting(0, 100);
  PageTable table = cache.hold(text);
  EXPECT_EQ(cache.pool().available_pages(), 3);
  cache.release(table);
  EXPECT_EQ(cache.cached_tokens(text), 100);
  EXPECT_EQ(cache.cached_tokens(counting(0, 93)), 92);
  EXPECT_EQ(cache.cached_tokens(counting(0, 90)), 0);
  EXPECT_EQ(cache.cached_tokens(counting(50, 50)), 0);
}

TEST(CacheManager, AHitIsTheLongestPrefixThatEveryGroupServes) {
  Cache cache({0, 3}, 8);
  const Tokens text = counting(0, 20);
  cache.serve(text);
  EXPECT_EQ(cache.cached_tokens(text), 20);
  EXPECT_EQ(cache.cached_tokens(counting(0, 10)), 10);
  EXPECT_EQ(cache.cached_tokens(counting(0, 8)), 0) << "the window's early pages were evicted";
}

TEST(CacheManager, PrefixesWithoutPagesStayBounded) {
  Cache cache({2}, 4);
  std::vector<PageTable> running(3);
  for (int round = 0; round < 20; ++round) {
    cache.serve(counting(round, kLongest), std::to_string(round));
    EXPECT_LE(cache.tree().size(), kLongest + 2);
  }
  // Together they have more prefixes than there is room for, so the last publishes only a part.
  for (int round = 0; round < 3; ++round) running[round] = cache.hold(counting(round, kLongest));
  EXPECT_TRUE(cache.tree().is_full());
  for (PageTable& table : running) cache.release(table);
  cache.serve(counting(7, kLongest));
  EXPECT_EQ(cache.cached_tokens(counting(7, kLongest)), kLongest);
}

}  // namespace
}  // namespace sailfin
