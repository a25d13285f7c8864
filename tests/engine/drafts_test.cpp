// Several tokens a step on the deferred device, from a drafter that knows the replies.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "engine/deferred_device.h"
#include "engine/lone_replies.h"

namespace sailfin {
namespace {

using ::testing::ElementsAre;
using ::testing::Gt;
using ::testing::Pair;

/// The prompt and the reply of each choice, by its seed.
using Script = std::map<std::uint64_t, std::vector<TokenId>>;

/// One draft after each position is wrong, or none is. Those after a wrong one are right again.
class ScriptedDrafter final : public Drafter {
 public:
  explicit ScriptedDrafter(const Script& script) : script_(script) {}

  void draft(const Context& context, const PackedStep& step, const SlotState& state) override {
    defer(*context.stream, [this, runs = std::span(step.runs, step.run_count),
                            rows = step.sample_rows, state] {
      for (const SampledRun& run : runs) {
        write(rows[run.first_sample].seed, state.lengths[run.slot], state.newest_of(run.slot));
      }
    });
  }

 private:
  void write(std::uint64_t seed, int position, std::int32_t* newest) const {
    const std::vector<TokenId>& text = script_.at(seed);
    const auto wrong = static_cast<int>(1 + random_bits(seed, position) % (kTinyDrafts + 1));
    for (int index = 1; index <= kTinyDrafts; ++index) {
      const TokenId right = position + index < std::ssize(text) ? text[position + index] : 0;
      newest[index] = index == wrong ? (right + 1) % kTinyVocabulary : right;
    }
  }

  const Script& script_;
};

class Drafts : public testing::Test {
 protected:
  /// The script goes on where a reply stops, so that drafts run past the stop.
  std::unique_ptr<EngineCore> start(const EngineOptions& options, std::vector<Request> requests) {
    for (Request& request : requests) request.sampling.stop.clear();
    for (const auto& [key, reply] : replies_alone(requests, /*has_tokenizer=*/true)) {
      const Request& request = requests[key.first];
      std::vector<TokenId>& text = script[random_bits(*request.sampling.seed, key.second)];
      text = request.prompt;
      text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
    }
    return start_tiny_model(options, create_deferred_device(probe), /*has_tokenizer=*/true,
                            [this](Device&) { return std::make_unique<ScriptedDrafter>(script); });
  }

  DeviceProbe probe;
  Script script;
};

TEST_F(Drafts, AStepGivesOneToFiveTokensWithTheHostAhead) {
  const std::vector<Request> requests = {
      {.prompt = {1, 2, 3}, .sampling = {.seed = 1, .n = 3, .ignore_eos = true}}};
  const auto core = start({}, requests);
  probe.replays = 0;
  Replies replies(*core, requests);
  EXPECT_EQ(replies.wait().at({0, 0}).tokens.size(), kTinyContext - 3);
  EXPECT_THAT(replies.run_lengths(), ElementsAre(Pair(1, Gt(5)), Pair(2, Gt(5)), Pair(3, Gt(5)),
                                                 Pair(4, Gt(5)), Pair(5, Gt(5))));
  EXPECT_LT(probe.steps, kTinyContext / 2);
  // Only near the end of the context must a step wait for the one before it.
  EXPECT_GT(probe.replays_ahead, probe.steps - 8);
  expect_replies_as_if_alone(*core, requests);
}

TEST_F(Drafts, ChangeNoReply) {
  std::vector<Request> requests = mixed_requests();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    if (i % 3 == 0) requests[i].sampling.stop = {"a", "B", "1", "c"};
    if (i % 7 == 0) requests[i].sampling.bad_words = {"d", "ee"};
  }
  for (const bool is_eager : {false, true}) {
    expect_replies_as_if_alone(*start({.max_num_seqs = 21, .enforce_eager = is_eager}, requests),
                               requests);
    const auto tight = start({.max_num_seqs = 6,
                              .max_num_batched_tokens = 37,
                              .num_gpu_blocks_override = 7,
                              .enforce_eager = is_eager},
                             requests);
    expect_replies_as_if_alone(*tight, requests);
    EXPECT_GT(tight->stats().preemptions, 0);
  }
}

TEST_F(Drafts, PenaltiesAndMinTokensHoldWithinARun) {
  std::vector<Request> requests;
  for (int index = 0; index < 12; ++index) {
    // The biased tokens take turns, as their counts decide, until the end may come.
    requests.push_back({.prompt = {1, 2, 3},
                        .sampling = {.frequency_penalty = 2,
                                     .logit_bias = {{kTinyEos, 100}, {10, 90}, {11, 89}, {12, 85}},
                                     .seed = index,
                                     .min_tokens = 10 + index}});
  }
  const auto core = start({}, requests);
  expect_replies_as_if_alone(*core, requests);
  for (const auto& [key, reply] : Replies(*core, requests).wait()) {
    EXPECT_EQ(reply.tokens.size(), 11 + key.first);
  }
}

}  // namespace
}  // namespace sailfin
