#include "engine/pooling/job_queue.h"

#include <gmock/gmock.h>

namespace sailfin {
namespace {

using ::testing::ElementsAre;

constexpr StepLimits kStep = {.rows = 10, .sequences = 4};

class JobQueueTest : public ::testing::Test {
 protected:
  /// All tokens of the job are `name`.
  void add(TokenId name, const std::vector<int>& lengths, std::int64_t priority = 0) {
    PoolingJob job = {.width = 1, .priority = priority};
    for (const int length : lengths) job.texts.push_back({std::vector(length, name)});
    submissions.push_back(queue->add(std::move(job), [this, name](const PoolingResult& result) {
      ended.push_back(result.error.empty() ? name : -name);
    }));
  }

  /// The job of each text in the next step.
  std::vector<TokenId> step() {
    const std::vector<JobPart> parts = queue->take(kStep, /*waits=*/false);
    std::vector<TokenId> names;
    for (const JobPart& part : parts) {
      for (const PoolingText& text : part.texts()) names.push_back(text.tokens.front());
    }
    queue->retire(parts);
    return names;
  }

  std::shared_ptr<JobQueue> queue = std::make_shared<JobQueue>();
  std::vector<std::unique_ptr<Submission>> submissions;
  /// Negative for an error.
  std::vector<TokenId> ended;
};

TEST_F(JobQueueTest, FillsAStepWithinBothLimitsAndGivesALongTextItsOwn) {
  add(1, {6, 30});
  add(2, {1, 1, 1, 1});
  EXPECT_THAT(step(), ElementsAre(1, 2, 2, 2));
  EXPECT_THAT(step(), ElementsAre(2));
  EXPECT_THAT(step(), ElementsAre(1));
  EXPECT_THAT(step(), ElementsAre());
  EXPECT_THAT(ended, ElementsAre(2, 1));
}

TEST_F(JobQueueTest, ANewJobWaitsForNoMoreThanOneTurnOfTheOthers) {
  add(1, std::vector(100, 10));
  add(2, std::vector(100, 10));
  step();
  add(3, {10});
  step();
  step();
  EXPECT_THAT(ended, ElementsAre(3));
}

TEST_F(JobQueueTest, UrgentJobsGoFirstButStarveNone) {
  add(1, {10}, /*priority=*/5);
  add(2, std::vector(100, 10));
  for (int i = 0; i < 7; ++i) EXPECT_THAT(step(), ElementsAre(2));
  EXPECT_THAT(step(), ElementsAre(1));
}

TEST_F(JobQueueTest, ACancelledJobIsNotCalledBackThoughItsStepWasUnderWay) {
  add(1, {10, 10});
  const std::vector<JobPart> parts = queue->take(kStep, /*waits=*/false);
  submissions.clear();
  queue->retire(parts);
  EXPECT_THAT(step(), ElementsAre());
  EXPECT_THAT(ended, ElementsAre());
  EXPECT_EQ(queue->stats().running + queue->stats().waiting, 0);
}

TEST_F(JobQueueTest, ClosingEndsEachJobOnceAndRefusesMore) {
  add(1, {10});
  add(2, {10});
  const std::vector<JobPart> parts = queue->take(kStep, /*waits=*/false);
  queue->close("a fault");
  queue->retire(parts);
  EXPECT_THAT(ended, ElementsAre(-1, -2));
  EXPECT_TRUE(queue->take(kStep, /*waits=*/true).empty());
  EXPECT_THROW(add(3, {1}), Error);
}

}  // namespace
}  // namespace sailfin
