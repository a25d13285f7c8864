// Several tokens a step on the deferred device, from a script that knows the replies, from lookup,
// and from a model.

#include <fmt/core.h>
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

constexpr int kDrafts = 4;

/// One draft after each position is wrong, or none is. Those after a wrong one are right again.
void write_drafts(const Script& script, std::uint64_t seed, int position, std::int32_t* newest) {
  const std::vector<TokenId>& text = script.at(seed);
  const auto wrong = static_cast<int>(1 + random_bits(seed, position) % (kDrafts + 1));
  for (int index = 1; index <= kDrafts; ++index) {
    const TokenId right = position + index < std::ssize(text) ? text[position + index] : 0;
    newest[index] = index == wrong ? (right + 1) % kTinyVocabulary : right;
  }
}

/// A model gains only from a drafter that is much smaller, so the tiny one drafts for a deeper one.
constexpr const char* kDeeper = R"({"num_hidden_layers": 12})";

std::string tiny_drafter() { return fmt::format(R"({{"model": "{}"}})", tiny_folder().string()); }

class Drafts : public testing::Test {
 protected:
  /// The script goes on where a reply stops, so that drafts run past the stop.
  std::unique_ptr<EngineCore> start(EngineOptions options, std::vector<Request> requests) {
    for (Request& request : requests) request.sampling.stop.clear();
    for (const auto& [key, reply] : replies_alone(requests, /*has_tokenizer=*/true)) {
      const Request& request = requests[key.first];
      std::vector<TokenId>& text = script[random_bits(*request.sampling.seed, key.second)];
      text = request.prompt;
      text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
    }
    probe.before_sample = [this](const SampleArgs& args) {
      for (const SampleRow& row : std::span(args.rows, args.logits.rows)) {
        if (row.scored_token < 0 && row.seed != 0) seeds[row.slot] = row.seed;
      }
    };
    probe.after_look_up = [this](const LookUpArgs& args) {
      for (const SampledRun& run : std::span(args.runs, args.run_count)) {
        if (run.slot == RowSource::kPadding) continue;
        write_drafts(script, seeds[run.slot], args.state.lengths[run.slot],
                     args.state.newest_of(run.slot));
        args.results[run.first_sample].matched_tokens = args.most_match;
      }
    };
    options.speculative_config = fmt::format(R"({{"num_speculative_tokens": {}}})", kDrafts);
    return start_tiny_model(options, create_deferred_device(probe), /*has_tokenizer=*/true);
  }

  DeviceProbe probe;
  Script script;
  /// By slot.
  std::map<int, std::uint64_t> seeds;
};

TEST_F(Drafts, AStepGivesOneToFiveTokensWithTheHostAhead) {
  const std::vector<Request> requests = {
      {.prompt = {1, 2, 3}, .sampling = {.seed = 1, .ignore_eos = true}}};
  const auto core = start({}, requests);
  Replies replies(*core, requests);
  EXPECT_EQ(replies.wait().at({0, 0}).tokens.size(), kTinyContext - 3);
  EXPECT_THAT(replies.run_lengths(), ElementsAre(Pair(1, Gt(2)), Pair(2, Gt(2)), Pair(3, Gt(2)),
                                                 Pair(4, Gt(2)), Pair(5, Gt(2))));
  EXPECT_LT(probe.steps, kTinyContext / 2);
  // Only near the end of the context must a step wait for the one before it.
  EXPECT_GT(probe.replays_ahead, 2 * (probe.steps - 8));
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
  std::vector<Request> requests(12);
  for (int index = 0; index < std::ssize(requests); ++index) {
    // The biased tokens take turns, as their counts decide, until the end may come.
    requests[index] = {.prompt = {1, 2, 3},
                       .sampling = {.frequency_penalty = 2,
                                    .logit_bias = {{kTinyEos, 100}, {10, 90}, {11, 89}, {12, 85}},
                                    .seed = index,
                                    .min_tokens = 10 + index}};
  }
  const auto core = start({}, requests);
  expect_replies_as_if_alone(*core, requests);
  for (const auto& [key, reply] : Replies(*core, requests).wait()) {
    EXPECT_EQ(reply.tokens.size(), 11 + key.first);
  }
}

TEST_F(Drafts, AreVerifiedUnderEveryKindOfMask) {
  const auto matching = [](const char* pattern) {
    return Constraint{.kind = Constraint::Kind::kRegex, .text = pattern};
  };
  const std::vector<SamplingParams> all = {
      {.constraint = matching("([a-f]{2}[0-9]|[A-Z]){30}")},
      // It may end after any token.
      {.logit_bias = {{kTinyEos, 4}}, .min_tokens = 30, .constraint = matching("[a-z]+")},
      {.allowed_token_ids = {'a' - kTinyFirstLetter, 'b' - kTinyFirstLetter,
                             'c' - kTinyFirstLetter},
       .bad_words = {"aa", "bcb", "cab"}},
      {.constraint = matching("[0-9]{9}"),
       .reasoning = Reasoning{.end = "</t>", .token_budget = 33}}};
  for (SamplingParams sampling : all) {
    sampling.seed = 5;
    sampling.n = 3;
    sampling.max_tokens = 70;
    sampling.logprobs = 2;
    const std::vector<Request> requests = {{.prompt = {1, 2, 3}, .sampling = sampling}};
    const auto core = start({}, requests);
    expect_replies_as_if_alone(*core, requests);
    EXPECT_GT(core->stats().accepted_tokens, 20);
    EXPECT_GT(core->stats().draft_tokens, core->stats().accepted_tokens);
  }
}

TEST_F(Drafts, AModelsPassesAndAllButPlacingTheRowsAreInGraphs) {
  const std::vector<Request> requests = {
      {.prompt = {1, 2, 3},
       .sampling = {.logit_bias = {{10, 30}, {11, 29}}, .seed = 1, .ignore_eos = true}}};
  const auto accepted = [&](bool is_eager) {
    const auto core = start_tiny_model(
        {.hf_overrides = kDeeper, .enforce_eager = is_eager, .speculative_config = tiny_drafter()},
        create_deferred_device(probe));
    probe.steps = 0;
    probe.eager_ops = 0;
    Replies(*core, requests).wait();
    return std::pair(core->stats().draft_tokens, core->stats().accepted_tokens);
  };
  const auto eager = accepted(true);
  const int ops_of_a_step = probe.eager_ops / probe.steps;
  EXPECT_EQ(accepted(false), eager);
  EXPECT_GT(eager.first, 0);
  // The prompt's step has no graph.
  EXPECT_LT(probe.eager_ops, probe.steps + 2 * ops_of_a_step);
}

TEST_F(Drafts, FromLookupOrAModelChangeNoReplyAndAllocateNothing) {
  std::vector<Request> requests = mixed_requests();
  for (std::size_t i = 0; i < requests.size(); i += 2) {
    // Few tokens make many matches.
    requests[i].sampling.logit_bias = {{10, 30}, {11, 29}};
    if (i % 6 == 0) requests[i].sampling.bad_words = {"d", "ee"};
  }
  for (const std::string& config : {std::string(R"({"method": "ngram"})"), tiny_drafter()}) {
    for (const int blocks : {256, 9}) {
      const auto core = start_tiny_model({.hf_overrides = kDeeper,
                                          .max_num_seqs = 6,
                                          .max_num_batched_tokens = 53,
                                          .num_gpu_blocks_override = blocks,
                                          .speculative_config = config},
                                         create_deferred_device(probe), /*has_tokenizer=*/true);
      const int allocations = probe.allocations;
      expect_replies_as_if_alone(*core, requests, kDeeper);
      EXPECT_EQ(probe.allocations, allocations);
      EXPECT_GT(core->stats().accepted_tokens, 0) << config;
      EXPECT_GT(core->stats().draft_tokens, core->stats().accepted_tokens) << config;
    }
  }
}

}  // namespace
}  // namespace sailfin
