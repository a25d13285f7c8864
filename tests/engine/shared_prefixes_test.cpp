#include "engine/shared_prefixes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "ops/shared_keys.h"

namespace sailfin {
namespace {

constexpr int kPage = 64;

class SharedPrefixes : public testing::Test {
 protected:
  /// `pages` followed by new ones for so many tokens.
  std::vector<PageId> extend(std::vector<PageId> pages, int tokens) {
    for (int i = 0; i < tokens / kPage; ++i) pages.push_back(next_page_++);
    return pages;
  }

  void add(int count, const std::vector<PageId>& prefix, int own_tokens = 128) {
    for (int i = 0; i < count; ++i) tables.push_back(extend(prefix, own_tokens));
  }

  bool mark(const SharingRule& rule = {}) {
    spans.assign(tables.size(), {.query_count = 1});
    std::vector<PrefixReader> readers;
    for (int i = 0; i < std::ssize(tables); ++i) {
      spans[i].first_row = i;
      spans[i].context_length = static_cast<int>(tables[i].size()) * kPage + 1;
      readers.push_back({tables[i], &spans[i]});
    }
    return mark_shared_prefixes(readers, kPage, rule);
  }

  std::vector<int> ends_of(int span) const {
    std::vector<int> ends;
    for (const SharedKeys& keys : spans[span].shared) {
      if (keys.end > 0) ends.push_back(keys.end);
    }
    return ends;
  }

  std::vector<std::vector<PageId>> tables;
  std::vector<SequenceSpan> spans;

 private:
  PageId next_page_ = 0;
};

TEST_F(SharedPrefixes, FindsASystemPromptAndTheChoicesAfterIt) {
  const std::vector system = extend({}, 4096 + 192);
  add(4, extend(system, 2048));
  add(4, extend(system, 1024));
  add(1, system, 0);
  add(1, {}, 9000);
  ASSERT_TRUE(mark());
  EXPECT_EQ(ends_of(0), (std::vector{4096, 6144}));
  EXPECT_EQ(ends_of(7), (std::vector{4096, 5120}));
  EXPECT_EQ(ends_of(8), std::vector{4096});
  EXPECT_EQ(ends_of(9), std::vector<int>());
  EXPECT_EQ(sharing_groups(spans, 0).size(), 1);
  EXPECT_EQ(sharing_groups(spans, 1).size(), 2);
}

TEST_F(SharedPrefixes, SpendsNoLevelOnThoseThatPartEarly) {
  std::vector<PageId> prefix;
  for (int i = 0; i < 2 * kSharedLevels; ++i) add(1, prefix = extend(prefix, 256));
  add(100, extend(prefix, 8192));
  ASSERT_TRUE(mark());
  EXPECT_EQ(ends_of(50), std::vector{2 * kSharedLevels * 256 + 8192});
}

TEST_F(SharedPrefixes, MarksNothingThatDoesNotPay) {
  add(3, extend({}, 1024));
  EXPECT_TRUE(mark({.reads = 2, .least_keys = 1000}));
  EXPECT_DOUBLE_EQ(read_share(spans), (1024 + 3 * 129.0) / (3 * (1024 + 129)));
  EXPECT_FALSE(mark({.reads = 3}));
  EXPECT_FALSE(mark({.reads = 2, .least_keys = 1100}));
  EXPECT_EQ(ends_of(0), std::vector<int>());
}

TEST_F(SharedPrefixes, AGroupHasThePagesThatItIsSaidTo) {
  int groups = 0;
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    tables.assign(1, {});
    for (int count = 1 + random() % 60; count > 0; --count) {
      std::vector prefix = tables[random() % tables.size()];
      if (random() % 3 == 0) prefix.resize(random() % (prefix.size() + 1));
      add(1, prefix, random() % 3 == 0 ? 0 : random() % 2000);
      // A sequence may have a copy of its own of any page.
      std::vector<PageId>& table = tables.back();
      if (random() % 9 == 0 && !table.empty())
        table[random() % table.size()] = extend({}, kPage)[0];
    }
    mark({.reads = 1.25});
    for (int level = 0; level < kSharedLevels; ++level) {
      for (const auto& [keys, members, rows] : sharing_groups(spans, level)) {
        ++groups;
        const SequenceSpan& first = spans[members.front()];
        for (const int member : members) {
          ASSERT_EQ(spans[member].shared.at(level).end, keys);
          ASSERT_TRUE(std::equal(tables[member].begin(), tables[member].begin() + keys / kPage,
                                 tables[members.front()].begin()));
          if (level == 0) continue;
          const SharedKeys above = spans[member].shared.at(level - 1);
          ASSERT_EQ(above.group, first.shared.at(level - 1).group);
          ASSERT_TRUE(above.end > 0 && above.end < keys);
        }
      }
    }
  }
  EXPECT_GT(groups, 500);
}

}  // namespace
}  // namespace sailfin
