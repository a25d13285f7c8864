// Agents' conversations among one-off prompts. A page of one token stands for one of 64.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

#include "cache/cache_manager.h"

namespace sailfin {
namespace {

constexpr double kPageTokens = 64;
constexpr int kLongest = 4000;
constexpr int kFirstPrompt = 470;
constexpr int kSystemPrompt = 32;
constexpr int kConversations = 20;
constexpr int kTurns = 1500;
constexpr double kTokensPerSecond = 100;

struct Setup {
  int device_pages = 0;
  int host_pages = 0;
  /// Of a snapshot.
  int state_pages = 0;
  /// Of 8,000 tokens in the median.
  double one_offs_per_second = 0;
};

class Traffic {
 public:
  /// If the cache is never told where prompts end, it evicts in plain LRU order.
  Traffic(const Setup& setup, bool marks_turns)
      : setup_(setup),
        marks_turns_(marks_turns),
        cache_(spec_of(setup), setup.device_pages, kLongest, true, setup.host_pages),
        progress_{.pinned = setup.host_pages} {}

  /// The share of the conversations' repeated tokens that were computed again.
  double miss_rate() {
    std::vector<Conversation> all(kConversations);
    for (Conversation& conversation : all) {
      conversation.tokens = new_prompt(kFirstPrompt + static_cast<int>(random_() % 2000));
    }
    double repeated = 0;
    double missed = 0;
    double next_one_off = 0;
    for (int turn = 0; turn < kTurns; ++turn) {
      auto& [tokens, seen, time] = *std::ranges::min_element(all, {}, &Conversation::time);
      while (setup_.one_offs_per_second > 0 && next_one_off < time) {
        std::vector<TokenId> prompt = new_prompt(pages(8000, 0.7));
        serve(prompt, pages(200, 1));
        next_one_off += std::exponential_distribution(setup_.one_offs_per_second)(random_);
      }
      const int input = pages(860, 1.2);
      const int output = pages(444, 1.3);
      if (std::ssize(tokens) + input + output > kLongest) {
        tokens = new_prompt(kFirstPrompt);
        seen = 0;
      }
      append(tokens, input);
      missed += std::max(seen - serve(tokens, output), 0);
      repeated += seen;
      seen = static_cast<int>(tokens.size());
      time += output * kPageTokens / kTokensPerSecond + std::min(log_normal(3.84, 2.1), 300.0);
    }
    return missed / repeated;
  }

 private:
  struct Conversation {
    std::vector<TokenId> tokens;
    int seen = 0;
    double time = 0;
  };

  static CacheSpec spec_of(const Setup& setup) {
    constexpr std::size_t kPageBytes = StateMemory::kAlignment;
    return {std::vector<CacheNeed>{{0, {kPageBytes}, setup.state_pages * kPageBytes}}, 1, kLongest};
  }

  double log_normal(double median, double sigma) {
    return std::lognormal_distribution(std::log(median), sigma)(random_);
  }
  int pages(double median, double sigma) {
    return static_cast<int>(std::min(log_normal(median, sigma) / kPageTokens + 1, 1000.0));
  }
  void append(std::vector<TokenId>& tokens, int count) {
    while (count-- > 0) tokens.push_back(next_token_++);
  }
  std::vector<TokenId> new_prompt(int own) {
    std::vector<TokenId> tokens(kSystemPrompt);
    std::iota(tokens.begin(), tokens.end(), 0);
    append(tokens, own);
    return tokens;
  }

  void end_transfers() {
    const Transfers transfers = cache_.host().take_transfers(0);
    progress_.saved += std::ssize(transfers.saves);
    progress_.loaded += std::ssize(transfers.loads);
    cache_.host().advance(progress_);
  }

  /// Appends the reply, and gives the length of the hit.
  int serve(std::vector<TokenId>& tokens, int output) {
    const int prompt = static_cast<int>(tokens.size());
    while (!cache_.save_for(cache_.match("", tokens), prompt, 0)) end_transfers();
    const CacheManager::Hit hit = cache_.match("", tokens);
    PageTable table;
    cache_.admit(table, hit, prompt);
    end_transfers();
    append(tokens, output);
    for (const int end : {prompt, prompt + output}) {
      cache_.grow(table, end);
      if (setup_.state_pages > 0) cache_.begin_snapshot(table, end, 0);
      cache_.publish(table, "", std::span(tokens).first(end));
      cache_.start_step();
    }
    cache_.release(table, marks_turns_ ? prompt : 0);
    cache_.write_ahead(/*growth=*/256);
    end_transfers();
    return static_cast<int>(hit.prefixes.size());
  }

  Setup setup_;
  bool marks_turns_;
  CacheManager cache_;
  TransferProgress progress_;
  std::mt19937 random_{1};
  TokenId next_token_ = kSystemPrompt;
};

/// The misses, as a share of those under plain LRU.
double against_lru(const Setup& setup) {
  const double lru = Traffic(setup, /*marks_turns=*/false).miss_rate();
  const double ours = Traffic(setup, /*marks_turns=*/true).miss_rate();
  std::cout << "Recomputed: " << 100 * lru << "% under LRU, " << 100 * ours << "% with favour\n";
  return ours / lru;
}

// The histories take some 45,000 pages.

TEST(Eviction, ConversationsOutlastOneOffPrompts) {
  EXPECT_LT(against_lru({.device_pages = 52'000, .one_offs_per_second = 2}), 0.7);
}

TEST(Eviction, TheyDoSoOnTheHostToo) {
  EXPECT_LT(against_lru({.device_pages = 12'000, .host_pages = 44'000, .one_offs_per_second = 2}),
            0.7);
}

TEST(Eviction, SupersededSnapshotsGoFirst) {
  EXPECT_LT(against_lru({.device_pages = 12'000, .host_pages = 44'000, .state_pages = 40}), 0.9);
}

TEST(Eviction, ConversationsAloneLoseNothing) {
  EXPECT_LT(against_lru({.device_pages = 44'000}), 1.02);
}

}  // namespace
}  // namespace sailfin
