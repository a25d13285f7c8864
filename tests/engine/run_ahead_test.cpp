// The path that a GPU takes, on the deferred device.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <vector>

#include "backends/cpu/cpu_device.h"
#include "engine/config/graph_buckets.h"
#include "engine/deferred_device.h"
#include "engine/lone_replies.h"
#include "engine/tiny_engine.h"

namespace sailfin {
namespace {

TEST(RunAhead, GraphsAndSharedPrefixesChangeNoReply) {
  DeviceProbe probe;
  const auto core = start_tiny_model({.max_num_seqs = 21}, create_deferred_device(probe));
  expect_replies_as_if_alone(*core, mixed_requests());
  EXPECT_GT(probe.replays, 0);
  EXPECT_EQ(probe.most_steps_in_flight, 2);
}

TEST(RunAhead, AttendingToSharedPagesOnceChangesNoReply) {
  constexpr const char* kLonger = R"({"max_position_embeddings": 1024, "num_hidden_layers": 12})";
  std::vector<Request> requests;
  for (const int length : {300, 600, 512, 20}) {
    Request& request = requests.emplace_back(Request{
        .sampling = {.seed = length, .n = 3, .max_tokens = length / 30 + 8, .ignore_eos = true}});
    for (int i = 0; i < length; ++i) request.prompt.push_back((i < 280 ? i * i : i * length) % 89);
  }
  const std::string drafter = fmt::format(R"({{"model": "{}"}})", tiny_folder().string());
  for (const std::string& speculation : {std::string("none"), drafter}) {
    DeviceProbe probe;
    EngineOptions options = {.hf_overrides = kLonger};
    options.speculative_config = speculation;
    const auto core = start_tiny_model(options, create_deferred_device(probe));
    expect_replies_as_if_alone(*core, requests, kLonger);
    EXPECT_GT(core->stats().shared_prefix_steps, 0);
    EXPECT_GT(probe.replays, core->stats().shared_prefix_steps / 2);
  }
}

TEST(RunAhead, PaddingAndKeptRowsChangeNoReplyOfExperts) {
  constexpr const char* kMixtral = R"({"architectures": ["MixtralForCausalLM"]})";
  DeviceProbe probe;
  const auto core = start_tiny_model({.hf_overrides = kMixtral, .max_num_seqs = 21},
                                     create_deferred_device(probe));
  expect_replies_as_if_alone(*core, mixed_requests(), kMixtral);
  EXPECT_GT(probe.replays, 0);
}

TEST(RunAhead, ChunksAndPreemptionChangeNoReply) {
  std::vector<Request> requests = mixed_requests();
  // They are admitted together, and outgrow the cache.
  requests.push_back({.prompt = {1}, .sampling = {.seed = 1, .n = 4, .ignore_eos = true}});
  for (const bool is_plain : {false, true}) {
    DeviceProbe probe;
    const auto core = start_tiny_model({.max_num_seqs = 6,
                                        .max_num_batched_tokens = 13,
                                        .num_gpu_blocks_override = 7,
                                        .enable_prefix_caching = !is_plain,
                                        .enforce_eager = is_plain},
                                       create_deferred_device(probe));
    expect_replies_as_if_alone(*core, requests);
    EXPECT_GT(core->stats().preemptions, 0);
    EXPECT_EQ(probe.replays == 0, is_plain);
  }
}

TEST(RunAhead, MasksFollowTheirChoicesThroughChunksAndPreemption) {
  constexpr const char* kPattern = "([a-f]{2}[0-9]){2,9}z";
  std::vector<Request> requests = mixed_requests();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    SamplingParams& sampling = requests[i].sampling;
    if (i % 4 == 0) sampling.bad_words = {"a", "bb", "c1"};
    if (i % 4 == 1) sampling.allowed_token_ids = {kTinyEos, 31, 32, 64, kTinyVocabulary - 1};
    if (i % 4 != 2) continue;
    sampling.constraint = {.kind = Constraint::Kind::kRegex, .text = kPattern};
    sampling.max_tokens = 40;
    sampling.stop_token_ids.clear();
    sampling.ignore_eos = i % 3 == 0;
  }
  for (const bool is_eager : {false, true}) {
    DeviceProbe probe;
    const auto core = start_tiny_model({.max_num_seqs = 6,
                                        .max_num_batched_tokens = 13,
                                        .num_gpu_blocks_override = 7,
                                        .enforce_eager = is_eager},
                                       create_deferred_device(probe), /*has_tokenizer=*/true);
    expect_replies_as_if_alone(*core, requests);
    EXPECT_GT(core->stats().preemptions, 0);
    for (const auto& [key, reply] : Replies(*core, requests).wait()) {
      if (key.first % 4 != 2) continue;
      EXPECT_THAT(reply.text, testing::MatchesRegex(kPattern));
      EXPECT_EQ(reply.finish_reason, FinishReason::kStop);
    }
  }
}

TEST(RunAhead, SittingOutChangesNoReply) {
  std::vector<Request> requests = mixed_requests();
  for (std::size_t i = 0; i < requests.size(); i += 12) {
    // Its first mask has a search of some tens of milliseconds for each letter.
    requests[i + 1].sampling.constraint = {
        .kind = Constraint::Kind::kRegex,
        .text = fmt::format("..[ab](a(?=(.{{{}}})*$)(.{{149}})+|b(?=(.{{139}})*$)(.{{151}})+)",
                            150 + i)};
    requests[i + 1].sampling.min_tokens = 0;
    requests[i + 1].sampling.max_tokens = 20;
    requests[i + 1].sampling.frequency_penalty = 1;
  }
  DeviceProbe probe;
  const auto core = start_tiny_model(
      {.max_num_seqs = 6, .max_num_batched_tokens = 13, .num_gpu_blocks_override = 7},
      create_deferred_device(probe), /*has_tokenizer=*/true);
  expect_replies_as_if_alone(*core, requests);
  EXPECT_GT(core->stats().late_masks, 0);
}

TEST(RunAhead, ChoicesThatFailInOneStepEachGetTheirOwnReason) {
  const Constraint letter = {.kind = Constraint::Kind::kRegex, .text = "a"};
  const std::vector<Request> requests = {
      {.prompt = {1}, .sampling = {.constraint = letter, .bad_words = {"a"}}},
      {.prompt = {1}, .sampling = {.constraint = letter, .allowed_token_ids = {7}}},
      {.prompt = {1},
       .sampling = {
           .min_tokens = 1, .stop_token_ids = {'a' - kTinyFirstLetter}, .constraint = letter}}};
  DeviceProbe probe;
  const auto core = start_tiny_model({}, create_deferred_device(probe), /*has_tokenizer=*/true);
  const Replies::Joined replies = Replies(*core, requests).wait();
  EXPECT_EQ(replies.at({0, 0}).error_field, "bad_words");
  EXPECT_EQ(replies.at({1, 0}).error_field, "allowed_token_ids");
  EXPECT_THAT(replies.at({1, 0}).error, testing::HasSubstr("leave no token"));
  EXPECT_EQ(replies.at({2, 0}).error_field, "constraint");
}

TEST(RunAhead, OnlySamplingWaitsForMasks) {
  constexpr int kTokens = 10;
  DeviceProbe probe;
  const auto core = start_tiny_model({}, create_deferred_device(probe));
  const int allocations = probe.allocations;
  const SamplingParams sampling = {.max_tokens = kTokens, .allowed_token_ids = {7}};
  const Output reply = Replies(*core, {{.prompt = {1, 2}, .sampling = sampling}}).wait().at({0, 0});
  EXPECT_EQ(reply.tokens, std::vector<TokenId>(kTokens, 7));
  EXPECT_EQ(probe.replays_ahead, kTokens - 1);
  EXPECT_EQ(probe.allocations, allocations);
}

TEST(RunAhead, APreemptedChoiceKeepsItsPenaltyCounts) {
  DeviceProbe probe;
  const auto core = start_tiny_model({.num_gpu_blocks_override = 7}, create_deferred_device(probe));
  // The biased tokens take turns, as their counts decide.
  const Request request{.prompt = {1, 2, 3},
                        .sampling = {.frequency_penalty = 2,
                                     .logit_bias = {{1, 100}, {10, 90}, {11, 80}, {12, 70}},
                                     .seed = 1,
                                     .n = 4,
                                     .max_tokens = 60}};
  expect_replies_as_if_alone(*core, {request});
  EXPECT_GT(core->stats().preemptions, 0);
}

TEST(RunAhead, PenaltiesHoldWhenTheirHistoriesOutgrowTheStepBuffer) {
  DeviceProbe probe;
  const auto core =
      start_tiny_model({.max_num_batched_tokens = 128}, create_deferred_device(probe));
  std::vector<Request> requests;
  for (TokenId last = 10; last < 20; ++last) {
    requests.push_back({.prompt = std::vector<TokenId>(96, 7),
                        .sampling = {.temperature = 0,
                                     .repetition_penalty = 100,
                                     .logit_bias = {{last, 20}},
                                     .max_tokens = 4}});
    requests.back().prompt.push_back(last);
  }
  const int copies_at_start = probe.pageable_copies;
  expect_replies_as_if_alone(*core, requests);
  EXPECT_GT(probe.pageable_copies, copies_at_start);
}

TEST(RunAhead, ABatchTakesOneCopyAStepAndNoStepTooMany) {
  constexpr int kTokens = 10;
  DeviceProbe probe;
  const auto core = start_tiny_model({}, create_deferred_device(probe));
  const int allocations = probe.allocations;
  probe.pinned_copies = 0;
  probe.pageable_copies = 0;
  const Request request{.prompt = {1, 2, 3},
                        .sampling = {.repetition_penalty = 2,
                                     .logit_bias = {{1, 1}},
                                     .n = 11,
                                     .max_tokens = kTokens,
                                     .ignore_eos = true}};
  Replies(*core, {request, request}).wait();
  EXPECT_EQ(probe.steps, kTokens);
  EXPECT_EQ(probe.replays, 2 * (kTokens - 1));
  EXPECT_EQ(probe.gathers, 2);
  EXPECT_EQ(probe.pinned_copies, kTokens);
  EXPECT_EQ(probe.pageable_copies, 0);
  EXPECT_EQ(probe.allocations, allocations);
  EXPECT_EQ(core->stats().host_wait_seconds, 0);
}

TEST(RunAhead, CountsTheWaitsOfADeviceThatOutrunsTheHost) {
  setenv("SAILFIN_FORCE_RUN_AHEAD", "1", 1);
  const auto core = start_tiny_model({}, create_cpu_device());
  unsetenv("SAILFIN_FORCE_RUN_AHEAD");
  Replies(*core, {{.prompt = {1}, .sampling = {.max_tokens = 5, .ignore_eos = true}}}).wait();
  EXPECT_GT(core->stats().host_wait_seconds, 0);
}

TEST(GraphBuckets, EndAtTheLimitAndWasteLittle) {
  EXPECT_EQ(graph_buckets(1), std::vector{1});
  EXPECT_EQ(graph_buckets(30), (std::vector{1, 2, 4, 8, 16, 24, 30}));
  const std::vector<int> buckets = graph_buckets(4096);
  for (std::size_t i = 1; i < buckets.size(); ++i) {
    EXPECT_LE(buckets[i] - buckets[i - 1], std::max(8, buckets[i - 1] / 8));
  }
  EXPECT_EQ(graph_buckets(512).size(), 35);
}

TEST(GraphBuckets, DraftsGetAFewForShortSpansAndAFewForAll) {
  EXPECT_EQ(graph_sizes(2, 256, 0), (std::vector<GraphSize>{{1, 1}, {1, 2}}));
  EXPECT_EQ(graph_sizes(2, 256, 5),
            (std::vector<GraphSize>{{1, 1}, {1, 2}, {4, 4}, {4, 8}, {6, 6}, {6, 8}, {6, 12}}));
  EXPECT_LE(graph_sizes(512, 256, 7).size(), 35 + 22);
}

}  // namespace
}  // namespace sailfin
