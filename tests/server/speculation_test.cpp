// What the server makes of an engine that speculates: its counts, and Outputs of several tokens.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/api.h"
#include "server/scripted_engine.h"

namespace sailfin {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// One token for each byte.
Output run_of(const std::string& text, FinishReason finish_reason = FinishReason::kNone) {
  Output output = {.tokens = {text.begin(), text.end()}, .text = text};
  for (const char byte : text) output.logprobs.push_back({.chosen = {byte, -1, {byte}}});
  output.finish_reason = finish_reason;
  return output;
}

class ServedSpeculation : public testing::Test {
 protected:
  std::string get(const char* route) { return api({"GET", route}, {})->take().value().body; }

  std::string reply_in_runs(const char* route, std::string body) {
    const auto response = api({"POST", route, std::move(body)}, [] {});
    script.emit(run_of("a"));
    script.emit(run_of("bcd"));
    script.emit(run_of("ef", FinishReason::kLength));
    return response->take().value().body;
  }

  void speculate() {
    script.info.speculative_method = "eagle3";
    script.info.num_speculative_tokens = 3;
    script.stats = {.drafts = 4,
                    .draft_tokens = 12,
                    .accepted_tokens = 6,
                    .accepted_tokens_by_position = {4, 2},
                    .decode_steps = 8};
  }

  void SetUp() override { script.info.block_size = 16; }

  Engine engine{EngineOptions{}};
  EngineScript& script = engine_script();
  HttpHandler api = make_api(engine, {.names = {"model"}});
};

TEST_F(ServedSpeculation, MetricsHaveVllmsCountersOnlyWhileItIsOn) {
  EXPECT_THAT(get("/metrics"), Not(HasSubstr("spec_decode")));
  speculate();
  const std::string page = get("/metrics");
  for (const char* line :
       {"drafts_total[^ ]* 4\n", "draft_tokens_total[^ ]* 12\n", "accepted_tokens_total[^ ]* 6\n",
        "steps_total[^ ]* 8\n", "accepted_tokens_per_pos_total[^ ]*position=\"1\". 2\n",
        "accepted_tokens_per_pos_total[^ ]*position=\"2\". 0\n"}) {
    EXPECT_THAT(page, ContainsRegex(std::string("\nvllm:spec_decode_num_") + line));
  }
}

TEST_F(ServedSpeculation, ServerInfoCountsTheStepsWithoutDraftsToo) {
  EXPECT_THAT(get("/server_info"), ContainsRegex(R"(method":"none".*"tokens_per_step":1.0)"));
  speculate();
  EXPECT_THAT(get("/server_info"), ContainsRegex(R"("eagle3","num_speculative_tokens":3.*)"
                                                 R"("tokens_per_step":1.75)"));
}

TEST_F(ServedSpeculation, AStreamedRunIsOneChunkWithAllItsTokens) {
  const std::string events = reply_in_runs("/v1/completions", R"({"prompt": "x", "logprobs": 0,
      "stream": true, "return_token_ids": true, "stream_options": {"include_usage": true}})");
  EXPECT_THAT(events, HasSubstr(R"("text":"bcd","logprobs":{"text_offset":[1,2,3],)"));
  EXPECT_THAT(events, HasSubstr(R"("token_ids":[98,99,100])"));
  EXPECT_THAT(events, HasSubstr(R"("text_offset":[4,5])"));
  EXPECT_THAT(events, HasSubstr(R"("completion_tokens":6)"));
}

TEST_F(ServedSpeculation, AChatHasALogprobForEachTokenOfARun) {
  const std::string body =
      reply_in_runs("/v1/chat/completions",
                    R"({"messages": [{"role": "user", "content": "x"}], "logprobs": true})");
  EXPECT_THAT(body, ContainsRegex(R"("abcdef".*"a".*"b".*"c".*"d".*"e".*"f".*n_tokens":6)"));
}

TEST_F(ServedSpeculation, GenerateListsEachTokenOfARun) {
  const std::string body = reply_in_runs("/generate", R"({"text": "x", "return_logprob": true})");
  EXPECT_THAT(body, HasSubstr(R"("output_ids":[97,98,99,100,101,102])"));
  EXPECT_THAT(body, HasSubstr("[-1.0,99,null],[-1.0,100,null],[-1.0,101,null]"));
  EXPECT_THAT(body, HasSubstr(R"("completion_tokens":6)"));
}

TEST_F(ServedSpeculation, MetricsCountTokensAndTheGapsBetweenRuns) {
  reply_in_runs("/v1/completions", R"({"prompt": "x"})");
  const std::string page = get("/metrics");
  EXPECT_THAT(page, ContainsRegex("\nvllm:generation_tokens_total[^ ]* 6\n"));
  EXPECT_THAT(page, ContainsRegex("\nvllm:request_generation_tokens_sum[^ ]* 6\n"));
  EXPECT_THAT(page, ContainsRegex("\nvllm:inter_token_latency_seconds_count[^ ]* 2\n"));
}

}  // namespace
}  // namespace sailfin
