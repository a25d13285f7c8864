// Llama-3.1-8B on a simulated H200, whose steps take the times that were measured on a real one.

#include "engine/pacing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <iostream>
#include <numeric>

#include "engine/gpu_costs.h"
#include "scheduler/scheduler.h"

namespace sailfin {
namespace {

constexpr int kRows = 8192;
constexpr int kLongest = 131072;

/// From rows D1, D4 and A5 of docs/performance.md.
double measured_seconds(const std::vector<Chunk>& step) {
  constexpr double kFlopsPerPair = 4.0 * 32 * 128 * 32;
  double gemms = 0;
  double attention = 0;
  for (const Chunk& chunk : step) {
    gemms += chunk.count / 47'571.0;
    attention += chunk.count * (chunk.start + chunk.count / 2.0) * kFlopsPerPair / 590e12 +
                 chunk.start * 131072.0 / 4.4e12;
  }
  return std::max(gemms + 0.5e-3, 3.8e-3) + attention;
}

/// The host runs a step ahead.
class Timeline {
 public:
  explicit Timeline(std::optional<double> max_step_seconds)
      : scheduler_({.max_sequences = 512,
                    .max_rows = kRows,
                    .max_length = kLongest,
                    .blocks = 14'000,
                    .pace = pace_steps({.device = DeviceKind::kCuda,
                                        .limits = {.rows = kRows},
                                        .max_step_seconds = max_step_seconds},
                                       llama_cost())},
                   CacheSpec(std::vector<CacheNeed>{{0, {1}}}, 64, kLongest)) {}

  std::shared_ptr<Sequence> add(int length, int max_tokens) {
    auto sequence = std::make_shared<Sequence>(
        prompts_.emplace_back(length, static_cast<TokenId>(prompts_.size())), max_tokens, false);
    scheduler_.add(sequence);
    return sequence;
  }

  /// Schedules a step, and ends the one before it.
  void advance() {
    std::vector<Chunk> next;
    scheduler_.schedule(next);
    if (!running_.empty()) steps.push_back(measured_seconds(running_));
    for (const Chunk& chunk : running_) scheduler_.retire(chunk, std::vector(chunk.samples, 0));
    running_ = next;
  }

  void finish(const Sequence& sequence) {
    while (!sequence.is_finished()) advance();
  }
  double now() const { return std::reduce(steps.begin(), steps.end()); }

  std::vector<double> steps;

 private:
  std::deque<std::vector<TokenId>> prompts_;
  Scheduler scheduler_;
  std::vector<Chunk> running_;
};

struct Outcome {
  double longest_gap = 0;
  double longest_short_wait = 0;
  double long_wait = 0;
};

Outcome beside_decoders(std::optional<double> max_step_seconds) {
  Timeline timeline(max_step_seconds);
  for (int client = 0; client < 16; ++client) timeline.add(200, 5000);
  for (int step = 0; step < 5; ++step) timeline.advance();
  timeline.steps.clear();
  const auto long_prompt = timeline.add(100'000, 1);
  Outcome outcome;
  while (!long_prompt->is_finished()) {
    timeline.advance();
    if (timeline.steps.size() % 10 != 0) continue;
    // At worst it came just after the last step was scheduled.
    const double arrival = timeline.now() - timeline.steps.back();
    timeline.finish(*timeline.add(200, 1));
    outcome.longest_short_wait = std::max(outcome.longest_short_wait, timeline.now() - arrival);
  }
  outcome.longest_gap = std::ranges::max(timeline.steps);
  outcome.long_wait = timeline.now();
  std::cout << "Longest gap " << outcome.longest_gap << " s, short prompt "
            << outcome.longest_short_wait << " s, long prompt " << outcome.long_wait << " s\n";
  return outcome;
}

TEST(Pacing, TokensStaySteadyBesideALongPrompt) {
  const Outcome unlimited = beside_decoders(0);
  const Outcome paced = beside_decoders(std::nullopt);
  EXPECT_GT(unlimited.longest_gap, 0.8);
  EXPECT_LT(paced.longest_gap, 0.2);
  EXPECT_LT(paced.longest_short_wait, 0.4);
  EXPECT_LT(paced.long_wait, 1.08 * unlimited.long_wait);
  EXPECT_LT(beside_decoders(0.05).longest_gap, 0.06);
}

TEST(Pacing, APromptOnItsOwnKeepsWholeSteps) {
  Timeline timeline(std::nullopt);
  timeline.finish(*timeline.add(100'000, 1));
  EXPECT_EQ(timeline.steps.size(), ceil_div(100'000, kRows));
}

TEST(Pacing, ABacklogOfOrdinaryPromptsKeepsWholeSteps) {
  for (const int length : {128, 2000, 4000, 8192}) {
    const auto first_steps = [&](std::optional<double> max_step_seconds) {
      Timeline timeline(max_step_seconds);
      for (int request = 0; request < 500; ++request) timeline.add(length, 100);
      for (int step = 0; step < 7; ++step) timeline.advance();
      return timeline.steps;
    };
    EXPECT_EQ(first_steps(std::nullopt), first_steps(0)) << length;
  }
}

}  // namespace
}  // namespace sailfin
