#include "server/middleware/admission.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <latch>
#include <thread>

#include "server/api.h"
#include "server/openai/reply_writer.h"
#include "server/reply/generation.h"
#include "server/scripted_engine.h"

namespace sailfin {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

class AdmissionTest : public testing::Test {
 protected:
  std::unique_ptr<HttpResponse> complete(std::string body = R"({"prompt": "a"})") {
    return api({"POST", "/v1/completions", std::move(body)}, [this] { ++wakes; });
  }

  static ResponsePart next_of(const std::unique_ptr<HttpResponse>& response) {
    return response->take().value_or(ResponsePart{.body = "nothing"});
  }

  Engine engine{EngineOptions{}};
  EngineScript& script = engine_script();
  ReplyWorkers workers;
  Admission admission{engine, {.requests = 2, .choices = 10, .bytes = 100}};
  HttpHandler api = with_admission(make_api(engine, {.names = {"model"}}), admission);
  int wakes = 0;
};

TEST_F(AdmissionTest, APlaceIsFreeOnceItsRequestRunsEndsOrLeaves) {
  auto first = complete();
  const auto second = complete();
  EXPECT_EQ(next_of(complete()).status, HttpStatus::kUnavailable);
  script.emit({.tokens = {1}, .finish_reason = FinishReason::kLength});
  EXPECT_EQ(next_of(second).status, HttpStatus::kOk);
  const auto third = complete();
  EXPECT_FALSE(third->take());
  script.stats.running = 1;
  EXPECT_FALSE(complete()->take());
  script.stats.running = 0;
  first.reset();
  EXPECT_FALSE(complete()->take());
}

TEST_F(AdmissionTest, ChoicesAndBytesFillTheQueueToo) {
  const std::string large = R"({"prompt": "a"})" + std::string(50, ' ');
  auto first = complete(large);
  EXPECT_THAT(next_of(complete(large)).body, HasSubstr("MiB of requests"));
  first.reset();
  EXPECT_FALSE(complete(large)->take());
  script.stats.waiting = 10;
  EXPECT_THAT(next_of(complete()).body, HasSubstr("10 choices"));
  EXPECT_EQ(next_of(complete()).refusal, "queue_full");
}

TEST_F(AdmissionTest, ABurstCannotSlipInWhileOthersAreStillBeingRead) {
  constexpr int kClients = 8;
  std::latch decided(kClients);
  std::atomic<int> admitted = 0;
  const HttpHandler slow = [&](const HttpRequest& /*request*/, const Wake& /*wake*/) {
    ++admitted;
    decided.arrive_and_wait();
    return std::make_unique<ReadyResponse>(ResponsePart());
  };
  std::array<std::thread, kClients> clients;
  for (std::thread& client : clients) {
    client = std::thread([&] {
      const ResponsePart reply = next_of(admission.handle(slow, {"POST", "/generate"}, {}));
      if (reply.status == HttpStatus::kUnavailable) decided.count_down();
    });
  }
  for (std::thread& client : clients) client.join();
  EXPECT_EQ(admitted, 2);
}

TEST_F(AdmissionTest, CuttingOffEndsAStreamAfterItsTextAndAWholeReplyWithA503) {
  const auto whole = complete();
  const auto stream = complete(R"({"prompt": "a", "stream": true})");
  EXPECT_EQ(next_of(stream).status, HttpStatus::kOk);
  admission.cut_off();
  EXPECT_EQ(wakes, 2);
  script.emit({.tokens = {1}, .text = "so far"});
  const ResponsePart last = next_of(stream);
  EXPECT_TRUE(last.is_last);
  EXPECT_THAT(last.body, HasSubstr("so far"));
  EXPECT_THAT(last.body, EndsWith("\"code\":503}}\n\ndata: [DONE]\n\n"));
  EXPECT_EQ(next_of(whole).status, HttpStatus::kUnavailable);
}

TEST_F(AdmissionTest, AStreamThatIsLeftUnreadStopsGeneratingAndSaysWhy) {
  const std::vector<Request> requests = {{.prompt = {1}}};
  const auto response = start_generation(
      engine, workers, requests,
      [] { return std::make_unique<ReplyWriter>(ReplyOptions{.prompts = {{}}, .stream = true}); },
      RequestMeter(std::make_shared<Metrics>("model"), {}, requests), [] {},
      {.bytes = 10'000, .time = {}});
  const Output output = {.tokens = {1}, .text = std::string(1000, 'x')};
  for (int i = 0; i < 20; ++i) {
    script.emit(output);
    EXPECT_FALSE(next_of(response).is_last);
  }
  for (int i = 0; i < 20; ++i) script.emit(output);
  EXPECT_EQ(script.live_submissions, 0);
  const ResponsePart last = next_of(response);
  EXPECT_THAT(last.body, HasSubstr("behind in reading"));
  EXPECT_LT(last.body.size(), 1000);
}

}  // namespace
}  // namespace sailfin
