// Random prompts with tiles, against a fake tower whose features say which token they are.

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>
#include <utility>
#include <vector>

#include "cache/tiny_spec.h"
#include "scheduler/scheduler.h"

namespace sailfin {
namespace {

constexpr int kPageSize = 4;
constexpr int kLayers = 5;
constexpr int kLargestTile = 12;
constexpr int kKindsOfTile = 6;
constexpr double kStepSeconds = 16;

struct Prompt {
  std::vector<TokenId> tokens;
  std::vector<TokenId> keys;
  std::vector<PromptTile> tiles;
};

double tile_seconds(int tokens) { return 3.0 * tokens; }

class Simulation {
 public:
  explicit Simulation(unsigned seed)
      : random_(seed),
        keeps_whole_(seed % 2 == 0),
        pass_tokens_(kLargestTile + draw(0, 12)),
        features_(pass_tokens_ + draw(0, 30)),
        scheduler_({.max_sequences = 4,
                    .max_rows = kLargestTile + 4 + draw(0, 20),
                    .max_sampled_rows = 4,
                    .max_length = 80,
                    .blocks = 80 / kPageSize + draw(0, 20),
                    .caches_prefixes = seed % 3 != 0,
                    .pace = {.seconds = [](int /*start*/, int rows) { return rows; },
                             .step_seconds = kStepSeconds},
                    .tower = {static_cast<int>(features_.size()), pass_tokens_, kLayers,
                              keeps_whole_, tile_seconds}},
                   spec_with_windows({draw(0, 1) * 6}, kPageSize)) {}

  /// Gives how often the tower stopped before its last layer.
  int run() {
    int pauses = 0;
    std::vector<Chunk> step;
    for (int round = 0; round < 60 || !scheduler_.sequences().empty(); ++round) {
      if (round < 60 && draw(0, 2) == 0) add();
      const auto all = scheduler_.sequences();
      if (!all.empty() && draw(0, 19) == 0)
        scheduler_.finish(*all[draw(0, static_cast<int>(all.size()) - 1)]);
      scheduler_.schedule(step, /*others_decode=*/draw(0, 3) == 0);
      const TowerWork& work = scheduler_.tower().work();
      if (step.empty() != scheduler_.sequences().empty() || (step.empty() && !work.jobs.empty()) ||
          round > 5000) {
        ADD_FAILURE() << "stuck in round " << round;
        break;
      }
      if (!work.jobs.empty()) encode(work, step);
      pauses += !work.jobs.empty() && work.layers.end() < kLayers ? 1 : 0;
      for (const Chunk& chunk : step) {
        check(chunk);
        scheduler_.retire(chunk, std::vector<TokenId>(chunk.sampled_count(), 1));
      }
    }
    return pauses;
  }

 private:
  int draw(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  void add() {
    Prompt& prompt = prompts_.emplace_back();
    for (int tiles = draw(0, 3); tiles > 0; --tiles) {
      prompt.keys.insert(prompt.keys.end(), draw(0, 5), 1);
      const int kind = draw(1, kKindsOfTile);
      prompt.tiles.push_back({{static_cast<std::uint32_t>(kind)},
                              static_cast<int>(prompt.keys.size()),
                              {kind == 1 ? 1 : 2, kind}});
      prompt.keys.insert(prompt.keys.end(), prompt.tiles.back().tokens(), -kind);
    }
    prompt.keys.insert(prompt.keys.end(), draw(1, 5), 1);
    prompt.tokens.assign(prompt.keys.size(), 1);
    const bool only_scores = prompt.keys.size() > 1 && draw(0, 9) == 0;
    scheduler_.add(std::make_shared<Sequence>(
        prompt.tokens, only_scores ? 0 : draw(1, 20), only_scores,
        SchedulingParams{.priority = draw(0, 1), .tiles = prompt.tiles, .keys = prompt.keys}));
  }

  void encode(const TowerWork& work, const std::vector<Chunk>& step) {
    int tokens = 0;
    for (const auto& [sequence, index, rows] : work.jobs) {
      const PromptTile& tile = sequence->tiles()[index];
      if (work.layers.first > 0) {
        EXPECT_EQ(in_buffers_, std::pair(tile.key, work.layers.first));
      }
      in_buffers_ = {tile.key, work.layers.end()};
      tokens += tile.tokens();
      for (int token = 0; token < tile.tokens(); ++token) {
        features_.at(rows.at(token)) = {tile.key, work.layers.end() == kLayers ? token : -1};
      }
    }
    EXPECT_LE(tokens, pass_tokens_);
    const auto decodes = [](const Chunk& it) { return it.start >= it.sequence->prompt_length(); };
    if (std::ranges::any_of(step, [&](const Chunk& it) { return it.count == 1 && decodes(it); }) &&
        work.layers.count > 1) {
      EXPECT_LE(tile_seconds(tokens) * work.layers.count / kLayers, kStepSeconds);
    }
  }

  void check(const Chunk& chunk) {
    auto row = chunk.feature_rows.begin();
    for (const PromptTile& tile : chunk.sequence->tiles()) {
      EXPECT_FALSE(keeps_whole_ && tile.first < chunk.end() && chunk.end() < tile.end());
      for (int position = std::max(tile.first, chunk.start);
           position < std::min(tile.end(), chunk.end()); ++position) {
        ASSERT_NE(row, chunk.feature_rows.end());
        EXPECT_EQ(features_.at(*row++), std::pair(tile.key, position - tile.first));
      }
    }
    EXPECT_EQ(row, chunk.feature_rows.end());
  }

  std::mt19937 random_;
  bool keeps_whole_;
  int pass_tokens_;
  std::vector<std::pair<Digest, int>> features_;
  std::pair<Digest, std::int64_t> in_buffers_;
  std::deque<Prompt> prompts_;
  Scheduler scheduler_;
};

TEST(SchedulerProperties, EachTokenOfATileFindsItsFeaturesAndNoStepIsOverlong) {
  int pauses = 0;
  for (unsigned seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    pauses += Simulation(seed).run();
  }
  EXPECT_GT(pauses, 600);
}

}  // namespace
}  // namespace sailfin
