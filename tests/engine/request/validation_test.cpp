// What JSON cannot say, and the model's defaults. The API's tests cover the other ranges.

#include "engine/request/validation.h"

#include <gtest/gtest.h>

#include <cmath>
#include <string>

namespace sailfin {
namespace {

constexpr int kVocabulary = 10'000;

AcceptedRequest accept(const SamplingParams& params, int vocab_size = kVocabulary) {
  return accept_request({.prompt = {1, 2}, .sampling = params},
                        {.eos_tokens = {3}, .temperature = 0.5, .top_k = 20},
                        {.vocab_size = vocab_size, .max_model_len = 64});
}

std::string field_at_fault(const SamplingParams& params, int vocab_size = kVocabulary) {
  try {
    accept(params, vocab_size);
    return "none";
  } catch (const RequestError& error) {
    return error.field();
  }
}

TEST(Validation, TheRequestOverridesTheModelWhichOverridesNoEffect) {
  const AcceptedRequest request = accept({.top_k = -1, .seed = -1});
  EXPECT_EQ(request.sampling.temperature, 0.5F);
  EXPECT_EQ(request.sampling.top_k, 0);
  EXPECT_EQ(request.sampling.top_p, 1);
  EXPECT_EQ(request.max_tokens, 62);
  EXPECT_FALSE(request.seed);
  EXPECT_EQ(accept({}).sampling.top_k, 20);
  EXPECT_EQ(accept({.top_k = (std::int64_t{1} << 32) + 1}).sampling.top_k, 0);
}

TEST(Validation, RefusesNumbersThatAreNotFinite) {
  for (const double bad : {NAN, INFINITY}) {
    EXPECT_EQ(field_at_fault({.temperature = bad}), "temperature");
    EXPECT_EQ(field_at_fault({.top_p = bad}), "top_p");
    EXPECT_EQ(field_at_fault({.min_p = bad}), "min_p");
    EXPECT_EQ(field_at_fault({.repetition_penalty = bad}), "repetition_penalty");
    EXPECT_EQ(field_at_fault({.presence_penalty = bad}), "presence_penalty");
    EXPECT_EQ(field_at_fault({.frequency_penalty = bad}), "frequency_penalty");
    EXPECT_EQ(field_at_fault({.logit_bias = {{1, bad}}}), "logit_bias");
  }
}

TEST(Validation, RefusesWhatTheModelCannotGive) {
  EXPECT_EQ(field_at_fault({.max_tokens = -1}), "max_tokens");
  EXPECT_EQ(field_at_fault({.stop = {"."}}), "stop");
  EXPECT_EQ(field_at_fault({.prompt_logprobs = 5}, /*vocab_size=*/4), "prompt_logprobs");
  EXPECT_EQ(field_at_fault({.min_tokens = 1, .stop_token_ids = {0, 1, 2}}, /*vocab_size=*/4),
            "min_tokens");
}

TEST(Validation, BiasesAndBansShareOneLimit) {
  SamplingParams params{.min_tokens = 1};
  for (TokenId token = 0; token < kMaxBiases; ++token) params.logit_bias[token] = 1;
  const AcceptedRequest request = accept(params);
  EXPECT_EQ(request.early_biases.size(), kMaxBiases);
  const int first = static_cast<int>(request.prompt.size());
  EXPECT_EQ(request.early_biases[3].at(first), -INFINITY);
  EXPECT_EQ(request.early_biases[3].at(first + 1), 1);
  EXPECT_EQ(request.biases[3].bias, 1);

  params.stop_token_ids = {kMaxBiases};
  EXPECT_EQ(field_at_fault(params), "min_tokens");
  params.logit_bias[kMaxBiases] = 1;
  EXPECT_EQ(field_at_fault(params), "logit_bias");
}

}  // namespace
}  // namespace sailfin
