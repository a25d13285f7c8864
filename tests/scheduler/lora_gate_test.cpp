#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cache/tiny_spec.h"
#include "scheduler/scheduler.h"

namespace sailfin {
namespace {

constexpr int kBase = 0;

/// Plays the device's part, and checks that every chunk finds its adapter there.
class Bench {
 public:
  explicit Bench(int slots, int max_sequences = 16, int blocks = 256)
      : scheduler({.max_sequences = max_sequences,
                   .max_rows = 64,
                   .max_length = 64,
                   .blocks = blocks,
                   .lora_slots = slots},
                  spec_with_windows({0}, 4)),
        loaded_(slots) {}

  std::shared_ptr<Sequence> add(int id, int max_tokens) {
    adapters_[id].id = id;
    adapters_[id].name = std::to_string(id);
    auto sequence = std::make_shared<Sequence>(
        prompt_, max_tokens, false,
        SchedulingParams{.lora = id == kBase ? nullptr : &adapters_[id]});
    scheduler.add(sequence);
    return sequence;
  }

  /// Gives the adapter of each chunk. As on a GPU, a step is retired after the next is scheduled.
  std::vector<int> step() {
    std::vector<Chunk> next;
    scheduler.schedule(next);
    std::vector<int> ids;
    for (const Chunk& chunk : next) {
      const LoraAdapter* lora = chunk.sequence->lora();
      ids.push_back(lora == nullptr ? kBase : static_cast<int>(lora->id));
      if (chunk.loads_lora) loaded_.at(chunk.sequence->lora_slot()) = ids.back();
      loads += chunk.loads_lora ? 1 : 0;
    }
    for (std::size_t i = 0; i < next.size(); ++i) {
      EXPECT_TRUE(ids[i] == kBase || loaded_.at(next[i].sequence->lora_slot()) == ids[i]);
    }
    for (const Chunk& chunk : std::exchange(in_flight_, next)) {
      scheduler.retire(chunk, std::vector<TokenId>(chunk.samples ? 1 : 0));
    }
    return ids;
  }

  Scheduler scheduler;
  int loads = 0;

 private:
  std::vector<TokenId> prompt_ = {1, 2, 3};
  std::map<int, LoraAdapter> adapters_;
  std::vector<int> loaded_;
  std::vector<Chunk> in_flight_;
};

using Ids = std::vector<int>;

TEST(LoraGateTest, AnAdapterThatWaitsHoldsUpNobodyButThoseOfOneSlot) {
  Bench bench(2);
  for (const int id : {1, 1, 2, 3, kBase, 1, 2}) bench.add(id, id == 2 ? 2 : 9);
  EXPECT_EQ(bench.scheduler.waiting(), 7);
  EXPECT_EQ(bench.step(), (Ids{1, 1, 2, kBase, 1}));
  std::vector<std::string> running;
  std::vector<std::string> waiting;
  bench.scheduler.list_loras(running, waiting);
  EXPECT_EQ(running, (std::vector<std::string>{"1", "2"}));
  EXPECT_EQ(waiting, (std::vector<std::string>{"3", "2"}));
  bench.step();
  EXPECT_EQ(bench.step(), (Ids{1, 1, kBase, 1, 3}));
}

TEST(LoraGateTest, ASlotOpensAgainWhenNobodyWaitsForIt) {
  Bench bench(1);
  bench.add(1, 9);
  const auto other = bench.add(2, 9);
  bench.add(1, 9);
  EXPECT_EQ(bench.step(), Ids{1});
  bench.scheduler.finish(*other);
  EXPECT_EQ(bench.step(), (Ids{1, 1}));
  EXPECT_EQ(bench.loads, 1);
}

TEST(LoraGateTest, TheAdapterThatWasUsedLongestAgoLosesItsSlot) {
  Bench bench(2);
  for (const int id : {1, 2, 1, 3, 1}) {
    bench.add(id, 1);
    EXPECT_EQ(bench.step(), Ids{id});
    bench.step();
  }
  EXPECT_EQ(bench.loads, 3);
}

TEST(LoraGateTest, AHeldSequenceKeepsItsPlaceInTheQueue) {
  Bench bench(1, /*max_sequences=*/1);
  for (const int id : {1, 2, kBase}) bench.add(id, 1);
  for (const int id : {1, 2, kBase}) EXPECT_EQ(bench.step(), Ids{id});
}

TEST(LoraGateTest, NoneStarvesUnderAnEndlessLoadWithCancelsAndPreemption) {
  constexpr int kClients = 12;
  constexpr int kLongestLife = 600;
  for (const int slots : {1, 2, 5}) {
    std::mt19937 random(slots);
    Bench bench(slots, /*max_sequences=*/8, /*blocks=*/20);
    std::vector<std::pair<std::shared_ptr<Sequence>, int>> clients(kClients);
    for (int now = 0; now < 5000; ++now) {
      for (auto& [sequence, since] : clients) {
        if (sequence && random() % 2000 == 0) bench.scheduler.finish(*sequence);
        if (!sequence || sequence->is_finished()) {
          // Most requests are for one adapter.
          const int id = random() % 4 > 0 ? 1 : static_cast<int>(random() % 8);
          sequence = bench.add(id, 1 + static_cast<int>(random() % 20));
          since = now;
        }
        ASSERT_LT(now - since, kLongestLife);
      }
      bench.step();
    }
    EXPECT_GT(bench.scheduler.preemptions(), 0);
    for (const auto& sequence : bench.scheduler.sequences()) bench.scheduler.finish(*sequence);
    EXPECT_EQ(bench.scheduler.waiting() + bench.scheduler.running(), 0);
  }
}

}  // namespace
}  // namespace sailfin
