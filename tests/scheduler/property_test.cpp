// Random arrivals, stops, late masks and cancellations against a fake device, which runs each step
// only when it is retired, and whose "model" hashes whatever it finds in a sequence's pages.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <random>
#include <set>
#include <string_view>
#include <vector>

#include "ops/step.h"
#include "scheduler/scheduler.h"

namespace sailfin {
namespace {

constexpr int kVocabulary = 3;
constexpr int kRequests = 60;
constexpr int kSeeds = 400;
constexpr int kMostSteps = 100'000;
constexpr std::array<std::string_view, 2> kScopes = {"", "salted"};

/// Like a key or a value, it depends on the token and on all before it.
using State = std::uint64_t;

State advance(State before, TokenId token) { return (before + token + 1) * 0x9E37'79B9'7F4A'7C15; }
TokenId predict(State state) { return static_cast<TokenId>((state >> 32) % kVocabulary); }

/// A request, and its reply as a model without pages, steps or neighbours gives it. Each scope
/// starts from a state of its own, so that a page from another scope shows.
struct Case {
  Case(std::vector<TokenId> tokens, int max_tokens, int scope_index)
      : scope(scope_index), prompt(std::move(tokens)), text(prompt) {
    for (const TokenId token : prompt) push_state(token);
    for (int i = 0; i < max_tokens; ++i) push_state(text.emplace_back(predict(states.back())));
  }
  void push_state(TokenId token) {
    states.push_back(advance(states.empty() ? State(scope) * kVocabulary : states.back(), token));
  }

  int scope;
  std::vector<TokenId> prompt;
  std::vector<TokenId> text;
  std::vector<State> states;
};

struct Tracked : Sequence {
  Tracked(const Case& request, bool scores, int urgency)
      : Sequence(request.prompt, static_cast<int>(request.text.size() - request.prompt.size()),
                 scores, {.priority = urgency, .cache_scope = kScopes.at(request.scope)}),
        truth(request),
        scores_wanted(scores ? prompt_length() - 1 : 0),
        received(prompt_length()) {}

  const Case& truth;
  int scores_wanted;
  int scores_received = 0;
  int received;
  bool was_cut_short = false;
};

/// A chunk as the device gets it: a copy made when it was scheduled.
struct Launched {
  Chunk chunk;
  int slot = 0;
  std::vector<PageId> pages;
  std::vector<TokenId> inputs;

  Tracked& tracked() const { return static_cast<Tracked&>(*chunk.sequence); }
};

class Simulation {
 public:
  explicit Simulation(int seed)
      : random_(seed),
        options_{.max_sequences = draw(1, 8),
                 .max_rows = draw(1, 40),
                 .page_count = draw(3, 24),
                 .page_size = 1 << draw(1, 3),
                 .caches_prefixes = draw(0, 3) > 0},
        depth_(draw(1, 3)),
        priorities_(draw(1, 4)),
        has_late_masks_(seed % 2 == 0),
        scheduler_(options_),
        cache_(static_cast<std::size_t>(options_.page_count) * options_.page_size),
        last_tokens_(options_.max_sequences),
        slot_owners_(options_.max_sequences) {}

  void run() {
    for (int step = 0; !testing::Test::HasFailure(); ++step) {
      ASSERT_LT(step, kMostSteps);
      while (cases_.size() < kRequests && draw(0, 2) == 0) arrive();
      if (!tracked_.empty() && draw(0, 15) == 0) cut_short(*pick(tracked_));
      if (!sitting_out_.empty() && draw(0, 3) == 0) {
        Scheduler::resume(*sitting_out_.front());
        sitting_out_.pop_front();
      }
      const bool has_launched = launch();
      check_accounting();
      if (in_flight_.empty()) {
        if (!sitting_out_.empty()) continue;
        ASSERT_EQ(scheduler_.running() + scheduler_.waiting(), 0) << "it is stuck";
        if (cases_.size() == kRequests) break;
      } else if (std::ssize(in_flight_) == depth_ || !has_launched) {
        retire();
        check_accounting();
      }
    }
    for (const auto& sequence : tracked_) check_outcome(*sequence);
    EXPECT_EQ(scheduler_.pool().available_pages(), options_.page_count);
  }

  std::int64_t preemptions() const { return scheduler_.preemptions(); }
  int cache_hits() const {
    return std::ranges::count_if(tracked_, [](const auto& it) { return it->cached_tokens() > 0; });
  }

 private:
  int draw(int lowest, int highest) { return lowest + random_() % (highest - lowest + 1); }
  template <typename Items>
  const typename Items::value_type& pick(const Items& items) {
    return items[random_() % items.size()];
  }

  void arrive() {
    const int context = options_.page_count * options_.page_size;
    // Most prompts begin like an earlier prompt and its reply.
    std::vector<TokenId> prompt;
    if (!cases_.empty() && draw(0, 3) > 0) prompt = pick(cases_).text;
    const std::size_t length = draw(1, draw(0, 3) == 0 ? context : context / 3);
    while (prompt.size() < length) prompt.push_back(draw(0, kVocabulary - 1));
    prompt.resize(length);
    const int max_tokens = draw(0, context - static_cast<int>(length));
    const Case& request = cases_.emplace_back(prompt, max_tokens, draw(0, 3) == 0 ? 1 : 0);
    const bool scores = draw(0, 3) == 0;
    auto sequence = std::make_shared<Tracked>(request, scores, draw(1, priorities_));
    if (!sequence->needs_model()) return;
    tracked_.push_back(sequence);
    scheduler_.add(sequence);
  }

  void cut_short(Tracked& sequence) {
    sequence.was_cut_short = sequence.was_cut_short || !sequence.is_finished();
    scheduler_.finish(sequence);
  }

  std::set<const Sequence*> running() const {
    std::set<const Sequence*> found;
    for (const auto& sequence : tracked_) {
      if (!sequence->pages().empty()) found.insert(sequence.get());
    }
    return found;
  }

  void expect_no_overtaking(const std::set<const Sequence*>& running_before) const {
    const auto all = scheduler_.sequences();
    ASSERT_EQ(std::ssize(all), scheduler_.running() + scheduler_.waiting());
    for (const Sequence* admitted : running()) {
      if (running_before.contains(admitted) || admitted->is_promoted()) continue;
      for (const auto& other : all) {
        EXPECT_FALSE(other->pages().empty() && other->priority() < admitted->priority());
      }
    }
  }

  bool launch() {
    const std::set<const Sequence*> before = running();
    std::vector<Chunk> step;
    scheduler_.schedule(step);
    expect_no_overtaking(before);
    if (step.empty()) return false;
    EXPECT_GE(std::ssize(step) + std::ssize(sitting_out_), scheduler_.running())
        << "a running sequence was left out";
    int rows = 0;
    std::set<int> slots;
    std::vector<Launched>& launched = in_flight_.emplace_back();
    for (const Chunk& chunk : step) {
      const Sequence& sequence = *chunk.sequence;
      Launched& copy = launched.emplace_back(Launched{.chunk = chunk, .slot = sequence.slot()});
      copy.pages.assign(sequence.pages().begin(), sequence.pages().end());
      for (int at = chunk.start; at < chunk.end(); ++at) {
        copy.inputs.push_back(sequence.input_at(at));
      }
      rows += chunk.count;
      EXPECT_GT(chunk.count, 0);
      EXPECT_LT(chunk.end(), std::ssize(copy.tracked().truth.text));
      EXPECT_TRUE(slots.insert(sequence.slot()).second);
      if (chunk.is_first_sample_in_slot) {
        EXPECT_EQ(std::ssize(sequence.tokens()), chunk.end());
      }
    }
    EXPECT_LE(rows, options_.max_rows);
    for (Launched& copy : launched) {
      const bool is_known = std::ssize(copy.tracked().tokens()) == copy.chunk.end();
      if (!has_late_masks_ || !copy.chunk.samples || !is_known || draw(0, 4) > 0) continue;
      Scheduler::sit_out(copy.chunk);
      sitting_out_.push_back(copy.chunk.sequence);
    }
    return true;
  }

  State& cached(const Launched& launched, int position) {
    return cache_.at(launched.pages.at(position / options_.page_size) * options_.page_size +
                     position % options_.page_size);
  }

  void write_cache(const Launched& launched) {
    int position = launched.chunk.start;
    for (const TokenId input : launched.inputs) {
      const State before = position == 0 ? State(launched.tracked().truth.scope) * kVocabulary
                                         : cached(launched, position - 1);
      cached(launched, position++) = advance(before, input < 0 ? last_tokens_.at(~input) : input);
    }
  }

  std::optional<TokenId> attend_and_sample(const Launched& launched) {
    const Chunk& chunk = launched.chunk;
    for (int position = 0; position < chunk.end(); ++position) {
      EXPECT_EQ(cached(launched, position), launched.tracked().truth.states.at(position));
    }
    if (chunk.is_first_sample_in_slot) slot_owners_.at(launched.slot) = chunk.sequence.get();
    if (chunk.has_sat_out) last_tokens_.at(launched.slot) = 0;
    if (!chunk.samples) return std::nullopt;
    EXPECT_EQ(slot_owners_.at(launched.slot), chunk.sequence.get());
    return last_tokens_.at(launched.slot) = predict(cached(launched, chunk.end() - 1));
  }

  /// A GPU reads these keys before the step has written any.
  void expect_old_keys_to_be_there(const Launched& launched) {
    for (int position = 0; position < launched.chunk.end() - kFreshDecodeKeys; ++position) {
      EXPECT_EQ(cached(launched, position), launched.tracked().truth.states.at(position));
    }
  }

  void retire() {
    const auto is_decode = [](const Launched& launched) { return launched.inputs.size() == 1; };
    if (std::ranges::all_of(in_flight_.front(), is_decode)) {
      for (const Launched& launched : in_flight_.front()) expect_old_keys_to_be_there(launched);
    }
    for (const Launched& launched : in_flight_.front()) write_cache(launched);
    for (const Launched& launched : in_flight_.front()) {
      const std::optional<TokenId> token = attend_and_sample(launched);
      Tracked& sequence = launched.tracked();
      if (!sequence.is_finished()) receive(launched.chunk, token, sequence);
      scheduler_.retire(launched.chunk, token);
      if (token && draw(0, 40) == 0) cut_short(sequence);
    }
    in_flight_.pop_front();
  }

  static void receive(const Chunk& chunk, std::optional<TokenId> token, Tracked& sequence) {
    if (chunk.scored_count > 0) {
      EXPECT_EQ(chunk.first_scored, sequence.scores_received);
      EXPECT_GE(chunk.first_scored, chunk.start);
      EXPECT_LE(chunk.first_scored + chunk.scored_count, chunk.end());
      sequence.scores_received += chunk.scored_count;
    }
    if (!token) return;
    EXPECT_EQ(chunk.end(), sequence.received);
    EXPECT_EQ(*token, sequence.truth.text.at(sequence.received++));
  }

  void check_accounting() const {
    std::vector<int> holders(options_.page_count);
    for (const auto& sequence : tracked_) {
      for (const PageId page : sequence->pages()) ++holders.at(page);
    }
    const PagePool& pool = scheduler_.pool();
    for (PageId page = 0; page < options_.page_count; ++page) {
      EXPECT_EQ(pool.holders(page), holders[page]);
    }
    EXPECT_EQ(pool.free_pages() + pool.cached_pages(), std::ranges::count(holders, 0));
    EXPECT_TRUE(options_.caches_prefixes || pool.cached_pages() == 0);
  }

  static void check_outcome(const Tracked& sequence) {
    EXPECT_TRUE(sequence.is_finished());
    if (sequence.was_cut_short) return;
    EXPECT_EQ(sequence.received, std::ssize(sequence.truth.text));
    EXPECT_EQ(sequence.scores_received, sequence.scores_wanted);
  }

  std::mt19937 random_;
  SchedulerOptions options_;
  int depth_;
  int priorities_;
  bool has_late_masks_;
  std::deque<std::shared_ptr<Sequence>> sitting_out_;
  std::deque<Case> cases_;
  std::vector<std::shared_ptr<Tracked>> tracked_;
  Scheduler scheduler_;

  std::deque<std::vector<Launched>> in_flight_;
  std::vector<State> cache_;
  std::vector<TokenId> last_tokens_;
  /// Whose penalty counts each slot holds.
  std::vector<const Sequence*> slot_owners_;
};

TEST(SchedulerProperties, EachSequenceSeesItsOwnTokensAndNoPageIsLost) {
  std::int64_t preemptions = 0;
  int cache_hits = 0;
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Simulation simulation(seed);
    simulation.run();
    preemptions += simulation.preemptions();
    cache_hits += simulation.cache_hits();
  }
  EXPECT_GT(preemptions, kSeeds);
  EXPECT_GT(cache_hits, kSeeds);
}

}  // namespace
}  // namespace sailfin
