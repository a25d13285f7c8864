// What the end-to-end tests cannot bring about with a real model: faults, races and odd tokens.

#include "server/api.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "server/scripted_engine.h"

namespace sailfin {
namespace {

using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;

Output piece(std::string text, FinishReason finish_reason = FinishReason::kNone) {
  return {.tokens = {1}, .text = std::move(text), .finish_reason = finish_reason};
}

Output fault(std::string message) {
  return {.finish_reason = FinishReason::kError, .error = std::move(message)};
}

class ApiTest : public testing::Test {
 protected:
  std::unique_ptr<HttpResponse> complete(std::string body) {
    return api({"POST", "/v1/completions", std::move(body)}, [this] { ++wakes; });
  }

  ResponsePart health() { return api({"GET", "/health"}, {})->take().value(); }

  std::string reply_with(TokenLogprobs position) {
    const auto response = complete(R"({"prompt": "a", "logprobs": 3})");
    Output output = piece("", FinishReason::kLength);
    output.logprobs = {std::move(position)};
    script.emit(std::move(output));
    return response->take().value().body;
  }

  Engine engine{EngineOptions{}};
  EngineScript& script = engine_script();
  HttpHandler api = make_api(engine, {.names = {"model"}});
  int wakes = 0;
};

TEST_F(ApiTest, EveryRouteTokenizesUnderTheSaltOfItsRequest) {
  const std::string chat = R"("messages": [{"role": "user", "content": "a"}], "max_tokens": 1)";
  const std::vector<std::pair<std::string, std::string>> routes = {
      {"/v1/completions", R"("prompt": "a")"}, {"/v1/chat/completions", chat},
      {"/v1/responses", R"("input": "a")"},    {"/v1/messages", chat},
      {"/v1/messages/count_tokens", chat},     {"/generate", R"("text": "a")"},
      {"/tokenize", R"("prompt": "a")"},       {"/tokenize", chat}};
  for (const auto& [path, fields] : routes) {
    script.tokenizing_salt.clear();
    api({"POST", path, R"({"cache_salt": "ours", "extra_key": "too", )" + fields + "}"}, [] {});
    EXPECT_EQ(script.tokenizing_salt, "4:ours3:too") << path;
  }
}

TEST_F(ApiTest, FailedEngineAnswers503) {
  EXPECT_EQ(health().status, HttpStatus::kOk);
  script.failure = "the device is lost";
  EXPECT_EQ(health().status, HttpStatus::kUnavailable);
  const ResponsePart reply = complete(R"({"prompt": "a"})")->take().value();
  EXPECT_EQ(reply.status, HttpStatus::kUnavailable);
  EXPECT_THAT(reply.body, HasSubstr("the device is lost"));
}

TEST_F(ApiTest, FaultInMidStreamIsAnErrorEventAfterTheText) {
  const auto response = complete(R"({"prompt": "a", "n": 2, "stream": true})");
  EXPECT_EQ(response->take().value().status, HttpStatus::kOk);
  script.emit(piece("so far"));
  script.emit(fault("bad \xff"));
  const ResponsePart part = response->take().value();
  EXPECT_TRUE(part.is_last);
  EXPECT_THAT(part.body, HasSubstr(R"("text":"so far")"));
  EXPECT_THAT(part.body, EndsWith("\n\n"
                                  R"(data: {"error":{"message":"bad �",)"
                                  R"("type":"InternalServerError","param":null,"code":500}})"
                                  "\n\ndata: [DONE]\n\n"));
}

TEST_F(ApiTest, FaultInAStreamOfResponsesFailsTheResponseThatItCreated) {
  const auto response = api({"POST", "/v1/responses", R"({"input": "a", "stream": true})"}, [] {});
  script.emit(fault("bad"));
  const ResponsePart part = response->take().value();
  EXPECT_TRUE(part.is_last);
  EXPECT_THAT(part.body, ContainsRegex("^event: response.created\n.*event: response.failed\n"));
  EXPECT_THAT(part.body, HasSubstr(R"("error":{"code":"server_error","message":"bad"})"));
  EXPECT_THAT(part.body, EndsWith("}}\n\n"));
}

TEST_F(ApiTest, FaultWithoutAStreamIsA500) {
  const auto response = complete(R"({"prompt": "a"})");
  script.emit(piece("so far"));
  EXPECT_FALSE(response->take());
  script.emit(fault("bad"));
  EXPECT_EQ(response->take().value().status, HttpStatus::kInternalError);
}

TEST_F(ApiTest, OutputsThatPileUpTakeOneWakeAndOnePart) {
  const auto response = complete(R"({"prompt": "a", "stream": true})");
  EXPECT_EQ(response->take().value().body, "");
  EXPECT_FALSE(response->take());
  script.emit(piece("one"));
  script.emit(piece("two"));
  EXPECT_EQ(wakes, 1);
  EXPECT_THAT(response->take().value().body, ContainsRegex("^data: .*one.*\n\ndata: .*two.*\n\n$"));
  script.emit(piece("three"));
  EXPECT_EQ(wakes, 2);
}

TEST_F(ApiTest, DroppedResponseCancelsAndALateOutputWakesNobody) {
  auto response = complete(R"({"prompt": "a"})");
  EXPECT_EQ(script.live_submissions, 1);
  response.reset();
  EXPECT_EQ(script.live_submissions, 0);
  script.emit(piece("late"));
  EXPECT_EQ(wakes, 0);
}

TEST_F(ApiTest, OmittedFieldsAreLeftToTheModelAndWholeFloatsAreIntegers) {
  complete(R"({"prompt": [7.0], "max_tokens": 5.0, "top_p": null})");
  const Request& request = script.requests.at(0);
  EXPECT_THAT(request.prompt, testing::ElementsAre(7));
  const SamplingParams& params = request.sampling;
  EXPECT_EQ(params.max_tokens, 5);
  EXPECT_FALSE(params.temperature || params.top_p || params.top_k || params.min_p ||
               params.repetition_penalty);
}

TEST_F(ApiTest, TopLogprobsKeepOneKeyForEachToken) {
  const std::string body = reply_with({
      .chosen = {1, -1, "A"},
      .top = {{2, -0.5, "A"}, {1, -1, "A"}, {3, -2, "\xe9"}, {4, -3, "\xe9\x9b"}, {5, -4, ""}},
  });
  EXPECT_THAT(body, HasSubstr(R"("top_logprobs":[{"A":-1.0,"token_id:2":-0.5,"bytes:\\xe9":-2.0,)"
                              R"("bytes:\\xe9\\x9b":-3.0,"token_id:5":-4.0}])"));
}

TEST_F(ApiTest, ImpossibleTokenGetsTheFloorInsteadOfNull) {
  EXPECT_THAT(reply_with({.chosen = {1, -std::numeric_limits<float>::infinity(), "A"}}),
              HasSubstr(R"("token_logprobs":[-9999.0])"));
}

}  // namespace
}  // namespace sailfin
