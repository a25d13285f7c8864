#include <algorithm>
#include <vector>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

using Integers = std::vector<std::int32_t>;

constexpr int kPageSize = 16;
constexpr int kNewest = 1 + kMostDrafts;

struct Found {
  int match = 0;
  Integers drafts;
};

/// Tries every length of suffix, from the longest down.
Found look_up_plainly(Integers text, int most_match, int drafts) {
  Found found;
  std::size_t next = text.size() - 1;
  for (int length = std::min<int>(most_match, text.size() - 1); length > 0 && found.match == 0;
       --length) {
    const auto last = std::find_end(text.begin(), text.end() - 1, text.end() - length, text.end());
    if (last == text.end() - 1) continue;
    found.match = length;
    next = last - text.begin() + length;
  }
  while (std::ssize(found.drafts) < drafts)
    found.drafts.push_back(text.emplace_back(Integers::value_type{text[next++]}));
  return found;
}

class LookUpTest : public OpTest {
 protected:
  void check(const Integers& lengths, int vocab_size, int most_match, int window = 0) {
    SCOPED_TRACE(::testing::Message()
                 << vocab_size << " tokens, matches of " << most_match << ", window " << window);
    const int slots = static_cast<int>(lengths.size());
    const int pages_per_slot = std::ranges::max(lengths) / kPageSize + 1;
    // Only the second group has the tokens.
    const Integers pages = random().permutation(2 * slots * pages_per_slot);
    Integers cached(pages.size() * kPageSize);
    for (std::int32_t& token : cached) token = random().integer(0, vocab_size - 1);
    Integers newest(std::size_t{kNewest} * slots);
    std::vector<SampledRun> runs;
    std::vector<Found> expected;
    const int drafts = random().integer(1, kMostDrafts);
    for (int slot = 0; slot < slots; ++slot) {
      Integers text;
      for (int at = window > 0 ? std::max(lengths[slot] + 1 - window, 0) : 0; at < lengths[slot];
           ++at) {
        text.push_back(cached[pages[(slots + slot) * pages_per_slot + at / kPageSize] * kPageSize +
                              at % kPageSize]);
      }
      newest[std::size_t{kNewest} * slot] = text.emplace_back(random().integer(0, vocab_size - 1));
      expected.push_back(look_up_plainly(text, most_match, drafts));
      runs.push_back({.slot = slot, .first_sample = slots - 1 - slot});
    }

    const Buffer results = bench().device().allocate_host(slots * sizeof(SampleResult));
    const LookUpArgs args = {.state = {bench().upload(lengths), bench().upload(newest),
                                       bench().upload(pages), slots, 2, pages_per_slot, kPageSize},
                             .runs = bench().upload(runs),
                             .run_count = slots,
                             .cache = {bench().upload(cached), 1},
                             .window = window,
                             .most_match = most_match,
                             .drafts = drafts,
                             .results = reinterpret_cast<SampleResult*>(results.get())};
    bench().ops().look_up(bench().context(), args);
    for (int slot = 0; slot < slots; ++slot) {
      EXPECT_EQ(bench().download(args.state.newest_of(slot) + 1, drafts), expected[slot].drafts)
          << lengths[slot];
      EXPECT_EQ(args.results[runs[slot].first_sample].matched_tokens, expected[slot].match)
          << lengths[slot];
    }
  }
};

TEST_P(LookUpTest, DraftsWhatFollowedTheLongestAndLatestMatch) {
  for (const int vocab_size : {1, 2, 5, 300}) {
    for (const int most_match : {1, 3, 64})
      check({1, 2, 3, 4, 5, 15, 16, 17, 100, 1023}, vocab_size, most_match);
  }
}

TEST_P(LookUpTest, SearchesAllOfALongText) {
  for (const int vocab_size : {3, 40, 20'000}) check({4096, 4097, 16'385, 50'001}, vocab_size, 16);
}

TEST_P(LookUpTest, ReadsNothingBeforeTheWindow) {
  for (const int window : {1, 2, 7, 48, 5000})
    check({1, 6, 7, 47, 48, 49, 333, 9001}, 4, 8, window);
}

SAILFIN_ON_ALL_BACKENDS(LookUpTest);

}  // namespace
}  // namespace sailfin::harness
