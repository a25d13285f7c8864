#include "scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <deque>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "cache/tiny_spec.h"

namespace sailfin {
namespace {

using Step = std::vector<Chunk>;
/// The start and the count of each chunk.
using Shape = std::vector<std::pair<int, int>>;

constexpr int kPageSize = 4;
constexpr TokenId kSampled = 999;

class Bench {
 public:
  explicit Bench(int blocks, int max_rows = 64, int max_sequences = 8, int window = 0,
                 StepPace pace = {})
      : scheduler({.max_sequences = max_sequences,
                   .max_rows = max_rows,
                   .max_sampled_rows = max_sequences,
                   .max_length = window > 0 ? 1000 : blocks * kPageSize,
                   .blocks = blocks,
                   .pace = std::move(pace)},
                  spec_with_windows({window}, kPageSize)) {}

  /// The prompt counts up from `first_token`.
  std::shared_ptr<Sequence> add(TokenId first_token, int length, int max_tokens,
                                bool scores_prompt = false, SchedulingParams scheduling = {}) {
    std::vector<TokenId>& prompt = prompts_.emplace_back(length);
    std::iota(prompt.begin(), prompt.end(), first_token);
    auto sequence = std::make_shared<Sequence>(prompt, max_tokens, scores_prompt, scheduling);
    scheduler.add(sequence);
    return sequence;
  }

  Step schedule() {
    Step step;
    scheduler.schedule(step);
    return step;
  }

  void retire(const Step& step, int accepted = 0) {
    for (const Chunk& chunk : step) {
      scheduler.retire(chunk, std::vector(chunk.samples ? 1 + accepted : 0, kSampled));
    }
  }

  Shape run() {
    const Step step = schedule();
    retire(step);
    Shape shape;
    for (const Chunk& chunk : step) shape.emplace_back(chunk.start, chunk.count);
    return shape;
  }

  Scheduler scheduler;

 private:
  std::deque<std::vector<TokenId>> prompts_;
};

TEST(Scheduler, ALongPromptTakesTheRowsThatDecodingLeaves) {
  Bench bench(16, /*max_rows=*/8);
  bench.add(0, 3, 10);
  bench.add(100, 15, 10);
  EXPECT_EQ(bench.run(), (Shape{{0, 3}, {0, 5}}));
  EXPECT_EQ(bench.run(), (Shape{{3, 1}, {5, 7}}));
  EXPECT_EQ(bench.run(), (Shape{{4, 1}, {12, 3}}));
  EXPECT_EQ(bench.run(), (Shape{{5, 1}, {15, 1}}));
}

TEST(Scheduler, APromptForAnotherServerIsSavedWhileItsNextChunkRuns) {
  Scheduler scheduler({.max_sequences = 1,
                       .max_rows = 2 * kPageSize,
                       .max_sampled_rows = 1,
                       .max_length = 100,
                       .blocks = 100,
                       .host_pages = 100},
                      spec_with_windows({0}, kPageSize));
  scheduler.advance({.pinned = 100});
  const std::vector<TokenId> prompt(40);
  scheduler.add(
      std::make_shared<Sequence>(prompt, 1, false, SchedulingParams{.is_handed_over = true}));
  Step first;
  Step second;
  scheduler.schedule(first);
  EXPECT_TRUE(scheduler.take_transfers(/*steps_in_flight=*/1).empty());
  scheduler.retire(first.front(), {});
  scheduler.schedule(second);
  EXPECT_EQ(scheduler.take_transfers(/*steps_in_flight=*/1).saves.size(), 2);
}

TEST(Scheduler, AShortPromptPassesALongOneAndThoseBehindIt) {
  Bench bench(64, /*max_rows=*/10);
  bench.add(0, 40, 1);
  bench.add(100, 40, 1);
  bench.add(200, 3, 1);
  bench.add(300, 3, 1, /*scores_prompt=*/false, {.priority = 1});
  EXPECT_EQ(bench.run(), (Shape{{0, 10}}));
  EXPECT_EQ(bench.run(), (Shape{{0, 3}, {10, 7}}));
  EXPECT_EQ(bench.run(), (Shape{{17, 10}}));
}

TEST(Scheduler, ALongPromptKeepsHalfOfEachStep) {
  Bench bench(128, /*max_rows=*/20);
  const auto long_prompt = bench.add(0, 200, 1);
  bench.run();
  int steps = 0;
  for (TokenId token = 1000; !long_prompt->is_finished(); ++steps) {
    while (bench.scheduler.waiting() < 10) bench.add(token += 10, 5, 1);
    bench.run();
  }
  EXPECT_GT(steps, 180 / 20 + 3);
  EXPECT_LE(steps, 180 / 10);
}

TEST(Scheduler, OnlyDecodingCutsAStepForItsTimeAndAtWholeTiles) {
  // A row takes longer the more keys it has.
  const StepPace pace = {.seconds = [](int start, int rows) { return rows * (1 + start / 20.0); },
                         .step_seconds = 32,
                         .tile_rows = 4};
  Bench bench(64, /*max_rows=*/64, /*max_sequences=*/8, /*window=*/0, pace);
  bench.add(0, 2, 4);
  bench.run();
  bench.add(100, 200, 1);
  EXPECT_EQ(bench.run(), (Shape{{2, 1}, {0, 27}}));
  EXPECT_EQ(bench.run(), (Shape{{3, 1}, {27, 11}}));
  EXPECT_EQ(bench.run(), (Shape{{4, 1}, {38, 7}}));
  EXPECT_EQ(bench.run(), (Shape{{45, 64}}));
  Step step;
  bench.scheduler.schedule(step, /*others_decode=*/true);
  EXPECT_EQ(step.at(0).count, 4);
}

TEST(Scheduler, PromptsShareAPrefixWithinOneStep) {
  Bench bench(16);
  const auto first = bench.add(0, 10, 2);
  const auto second = bench.add(0, 10, 2);
  const auto whole_pages = bench.add(0, 8, 2);
  EXPECT_EQ(bench.run(), (Shape{{0, 10}, {8, 2}, {4, 4}}));
  EXPECT_EQ(first->page_table().pages(0)[1], second->page_table().pages(0)[1]);
  EXPECT_NE(first->page_table().pages(0)[2], second->page_table().pages(0)[2]);
  EXPECT_EQ(second->cached_tokens(), 8);
  EXPECT_EQ(whole_pages->cached_tokens(), 4);
}

TEST(Scheduler, EvictsTheTailOfAPrefixFirst) {
  Bench bench(4);
  bench.add(0, 13, 1);
  bench.run();
  bench.add(100, 8, 1);
  bench.run();
  bench.add(0, 13, 1);
  EXPECT_EQ(bench.run(), (Shape{{8, 5}}));
}

TEST(Scheduler, AScoredPromptIsComputedThoughItIsCached) {
  Bench bench(16);
  bench.add(0, 10, 1);
  bench.run();
  const auto scored = bench.add(0, 10, 0, /*scores_prompt=*/true);
  EXPECT_EQ(bench.run(), (Shape{{0, 9}}));
  EXPECT_TRUE(scored->is_finished());
}

TEST(Scheduler, RunsAheadOnTheLastSampledTokenButNotPastTheEnd) {
  Bench bench(16, /*max_rows=*/64, /*max_sequences=*/1);
  const auto sequence = bench.add(0, 3, 2);
  const auto next = bench.add(100, 3, 2);
  const Step prefill = bench.schedule();
  const Step decode = bench.schedule();
  EXPECT_TRUE(decode.at(0).is_on_device());

  bench.retire(prefill);
  EXPECT_EQ(bench.schedule().at(0).sequence, next);
  EXPECT_FALSE(sequence->is_finished());
  bench.retire(decode);
  EXPECT_TRUE(sequence->is_finished());
}

TEST(Scheduler, PlansForAllDraftsInFlightAndCountsOnNone) {
  Bench bench(16);
  const auto sequence = bench.add(0, 3, 20);
  sequence->ask_for_drafts(3);
  bench.run();
  const Step first = bench.schedule();
  const Chunk second = bench.schedule().at(0);
  EXPECT_EQ(std::tuple(second.start, second.count, second.slack), std::tuple(4, 4, 3));
  EXPECT_EQ(sequence->page_table().pages(0).size(), 3);

  bench.retire(first, /*accepted=*/2);
  const Chunk third = bench.schedule().at(0);
  EXPECT_EQ(std::tuple(third.start, third.count, third.slack), std::tuple(7, 4, 3));
}

TEST(Scheduler, DraftsThinOutAsTheBatchGrows) {
  for (const auto& [sequences, drafts] : {std::pair(1, 5), {2, 3}, {3, 1}, {5, 0}}) {
    Bench bench(64);
    for (int i = 0; i < sequences; ++i) bench.add(100 * i, 3, 20)->ask_for_drafts(5);
    bench.run();
    for (const Chunk& chunk : bench.schedule()) EXPECT_EQ(chunk.drafts, drafts);
  }
}

TEST(Scheduler, APromptLongerThanTheCacheSlidesThroughIt) {
  Bench bench(6, /*max_rows=*/64, /*max_sequences=*/8, /*window=*/8);
  bench.add(0, 50, 1);
  bench.add(0, 53, 1);
  EXPECT_EQ(bench.run(), (Shape{{0, 24}}));
  EXPECT_EQ(bench.run(), (Shape{{24, 16}}));
  EXPECT_EQ(bench.run(), (Shape{{40, 10}}));
  EXPECT_EQ(bench.run(), (Shape{{48, 5}}));
  EXPECT_EQ(bench.scheduler.preemptions(), 0);
}

TEST(Scheduler, ABatchThatFitsExactlyIsAdmittedTogetherAndNeverPreempted) {
  Bench bench(9);
  for (const TokenId first_token : {0, 100, 200}) bench.add(first_token, 5, 8);
  for (int step = 0; step < 8; ++step) EXPECT_EQ(bench.run().size(), 3);
  EXPECT_EQ(bench.scheduler.preemptions(), 0);
  EXPECT_EQ(bench.scheduler.running(), 0);
}

TEST(Scheduler, PreemptsTheYoungestAndWaitsForItsStepBeforeItReturns) {
  Bench bench(4);
  const auto older = bench.add(0, 4, 12);
  const auto younger = bench.add(100, 4, 12);
  for (int step = 0; step < 4; ++step) bench.run();
  const Step in_flight = bench.schedule();
  ASSERT_EQ(in_flight.size(), 2);
  ASSERT_EQ(bench.schedule().size(), 1);
  EXPECT_EQ(bench.scheduler.preemptions(), 1);

  bench.scheduler.finish(*older);
  EXPECT_TRUE(bench.schedule().empty());
  bench.retire(in_flight);
  const Step again = bench.schedule();
  EXPECT_EQ(again.at(0).sequence, younger);
  EXPECT_EQ(again.at(0).end(), 9);
  EXPECT_TRUE(again.at(0).is_first_sample_in_slot);
  EXPECT_EQ(younger->cached_tokens(), 0);
}

TEST(Scheduler, AdmitsTheMostUrgentFirstAndEqualsInOrder) {
  Bench bench(16, /*max_rows=*/64, /*max_sequences=*/1);
  std::vector<std::shared_ptr<Sequence>> added;
  for (const int priority : {5, 0, -3, 0, 7}) {
    added.push_back(bench.add(0, 3, 1, /*scores_prompt=*/false, {.priority = priority}));
  }
  bench.scheduler.finish(*added[0]);
  for (const int index : {2, 1, 3, 4}) EXPECT_EQ(bench.schedule().at(0).sequence, added[index]);
  EXPECT_EQ(bench.scheduler.waiting(), 0);
}

TEST(Scheduler, PreemptsTheLeastUrgentThoughItIsOlder) {
  Bench bench(4);
  bench.add(0, 2, 12, /*scores_prompt=*/false, {.priority = 1});
  bench.run();
  const auto urgent = bench.add(100, 4, 12);
  for (int step = 0; step < 5; ++step) EXPECT_EQ(bench.run().size(), 2);
  const Step step = bench.schedule();
  ASSERT_EQ(step.size(), 1);
  EXPECT_EQ(step[0].sequence, urgent);
}

/// How many steps `sequence` takes to end, while three others of `priority` are always there.
int steps_beside_a_steady_stream(Bench& bench, const Sequence& sequence, int priority) {
  constexpr int kMostSteps = 5000;
  int steps = 0;
  for (TokenId token = 1000; !sequence.is_finished() && steps < kMostSteps; ++steps) {
    while (bench.scheduler.running() + bench.scheduler.waiting() < 4) {
      bench.add(token += 10, 3, 10, /*scores_prompt=*/false, {.priority = priority});
    }
    bench.run();
  }
  return steps;
}

TEST(Scheduler, ASteadyStreamOfUrgentRequestsDelaysAnotherOnlySoLong) {
  Bench bench(16, /*max_rows=*/64, /*max_sequences=*/1);
  const auto humble = bench.add(0, 3, 1);
  EXPECT_EQ(steps_beside_a_steady_stream(bench, *humble, -1),
            10 * Scheduler::kOvertakesPerPromotion + 1);
}

TEST(Scheduler, APromptThatNeedsTheWholeCacheGetsItsTurn) {
  for (const int priority : {0, -1}) {
    Bench bench(8, /*max_rows=*/4);
    bench.add(100, 3, 10);
    const auto huge = bench.add(0, 28, 4);
    EXPECT_LT(steps_beside_a_steady_stream(bench, *huge, priority), 500) << priority;
  }
}

TEST(Scheduler, OneThatKeepsLosingItsPagesToUrgentOnesIsPromoted) {
  Bench bench(8, /*max_rows=*/2);
  const auto humble = bench.add(0, 20, 1);
  // Each takes the whole cache before the other's prompt is through.
  for (int round = 0; round < 20 && !humble->is_finished(); ++round) {
    const auto urgent = bench.add(100 * (round + 1), 4, 28, false, {.priority = -1});
    while (!urgent->is_finished()) bench.run();
  }
  EXPECT_TRUE(humble->is_finished());
}

TEST(Scheduler, AScopeInUseKeepsItsPagesToItself) {
  Bench bench(8);
  std::deque<std::string> scopes;
  for (int round = 0; round < 40; ++round) {
    const std::string& scope = scopes.emplace_back(std::to_string(round));
    const auto steady = bench.add(0, 5, 1, /*scores_prompt=*/false, {.cache_scope = "steady"});
    const auto passing = bench.add(0, 5, 1, /*scores_prompt=*/false, {.cache_scope = scope});
    bench.run();
    EXPECT_EQ(steady->cached_tokens(), round == 0 ? 0 : 4);
    EXPECT_EQ(passing->cached_tokens(), 0);
  }
}

}  // namespace
}  // namespace sailfin
