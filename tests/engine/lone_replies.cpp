#include "engine/lone_replies.h"

#include <gtest/gtest.h>

#include <random>

#include "backends/cpu/cpu_device.h"

namespace sailfin {
namespace {

constexpr float kTolerance = 1e-5F;

void expect_same(const std::vector<TokenLogprobs>& actual, const std::vector<TokenLogprobs>& due) {
  ASSERT_EQ(actual.size(), due.size());
  for (std::size_t i = 0; i < due.size(); ++i) {
    ASSERT_EQ(actual[i].chosen.token, due[i].chosen.token);
    ASSERT_NEAR(actual[i].chosen.logprob, due[i].chosen.logprob, kTolerance);
    ASSERT_EQ(actual[i].top.size(), due[i].top.size());
    for (std::size_t rank = 0; rank < due[i].top.size(); ++rank) {
      ASSERT_NEAR(actual[i].top[rank].logprob, due[i].top[rank].logprob, kTolerance);
    }
  }
}

}  // namespace

std::vector<Request> mixed_requests() {
  std::mt19937 random(1);
  const auto draw = [&](int lowest, int highest) {
    return lowest + static_cast<int>(random() % (highest - lowest + 1));
  };
  std::vector<Request> requests(48);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    std::vector<TokenId>& prompt = requests[i].prompt;
    SamplingParams& sampling = requests[i].sampling;
    const std::size_t length = draw(1, 60);
    if (i % 3 > 0) prompt = requests[i - 1].prompt;
    while (prompt.size() < length) prompt.push_back(draw(0, kTinyVocabulary - 1));
    prompt.resize(length);
    sampling = {.temperature = draw(0, 2) * 0.5,
                .top_k = draw(0, 1) * 10,
                .seed = i,
                .n = draw(1, 3),
                .max_tokens = i % 8 == 0 ? 0 : draw(1, 60),
                .stop_token_ids = {draw(0, kTinyVocabulary - 1)}};
    if (draw(0, 3) > 0) sampling.logprobs = draw(0, 3);
    if (draw(0, 3) == 0 || i % 16 == 0) sampling.prompt_logprobs = draw(0, 3);
    if (draw(0, 1) == 0) sampling.repetition_penalty = 1.5;
    if (draw(0, 1) == 0) sampling.frequency_penalty = 0.5;
    if (draw(0, 2) == 0) sampling.logit_bias = {{kTinyEos, 3}, {draw(0, kTinyVocabulary - 1), 2}};
    if (draw(0, 2) == 0) sampling.min_tokens = *sampling.max_tokens / 2;
    if (i % 6 == 1) sampling.logprob_token_ids = {3, 40, 7};
  }
  return requests;
}

Replies::Joined replies_alone(const std::vector<Request>& requests, bool has_tokenizer,
                              const char* overrides) {
  const auto alone = start_tiny_model(
      {.hf_overrides = overrides, .max_num_seqs = 1, .enable_prefix_caching = false},
      create_cpu_device(), has_tokenizer);
  return Replies(*alone, requests).wait();
}

void expect_replies_as_if_alone(EngineCore& core, const std::vector<Request>& requests,
                                const char* overrides) {
  const Replies::Joined actual = Replies(core, requests).wait();
  for (const auto& [key, due] : replies_alone(requests, core.info().has_tokenizer, overrides)) {
    SCOPED_TRACE(testing::Message() << "request " << key.first << ", choice " << key.second);
    const Output& reply = actual.at(key);
    ASSERT_NE(due.finish_reason, FinishReason::kError) << due.error;
    EXPECT_EQ(reply.finish_reason, due.finish_reason) << reply.error;
    EXPECT_EQ(reply.tokens, due.tokens);
    EXPECT_EQ(reply.text, due.text);
    EXPECT_EQ(reply.stop_token, due.stop_token);
    expect_same(reply.logprobs, due.logprobs);
    expect_same(reply.prompt_logprobs, due.prompt_logprobs);
  }
  expect_to_become_idle(core);
}

}  // namespace sailfin
