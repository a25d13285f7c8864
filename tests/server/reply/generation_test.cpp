// Large replies, and those that end because of their own request.

#include "server/reply/generation.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <semaphore>

#include "server/api.h"
#include "server/openai/reply_writer.h"
#include "server/scripted_engine.h"

namespace sailfin {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

constexpr std::size_t kMiB = 1 << 20;

class GenerationTest : public testing::Test {
 protected:
  std::unique_ptr<HttpResponse> start() {
    const std::vector<Request> requests = {{.prompt = {1}}};
    return start_generation(
        engine, workers, requests,
        [] { return std::make_unique<ReplyWriter>(ReplyOptions{.prompts = {{}}}); },
        RequestMeter(std::make_shared<Metrics>("model"), {}, requests), wake);
  }

  void emit_text(std::size_t bytes, FinishReason finish = FinishReason::kLength) {
    script.emit({.tokens = {1}, .text = std::string(bytes, 'x'), .finish_reason = finish});
  }

  ResponsePart wait_for(HttpResponse& response) {
    for (;; wakes.acquire()) {
      if (std::optional<ResponsePart> part = response.take()) return std::move(*part);
    }
  }

  Engine engine{EngineOptions{}};
  EngineScript& script = engine_script();
  std::counting_semaphore<> wakes{0};
  Wake wake = [this] { wakes.release(); };
  ReplyWorkers workers{20 * kMiB};
};

TEST_F(GenerationTest, TheThreadThatAsksDoesNotWriteALargeReply) {
  const auto response = start();
  emit_text(kMiB);
  EXPECT_FALSE(response->take());
  EXPECT_GT(wait_for(*response).body.size(), kMiB);
}

TEST_F(GenerationTest, AReplyThatOutgrowsItsBoundIsA400) {
  const auto response = start();
  emit_text(200 * kMiB);
  const ResponsePart reply = wait_for(*response);
  EXPECT_EQ(reply.status, HttpStatus::kBadRequest);
  EXPECT_THAT(reply.body, HasSubstr("2048 MiB"));
}

TEST_F(GenerationTest, LargeRepliesShareOneBoundThatSmallOnesPass) {
  const auto unread = start();
  emit_text(8 * kMiB);
  EXPECT_EQ(wait_for(*unread).status, HttpStatus::kOk);

  const auto large = start();
  emit_text(4 * kMiB, FinishReason::kNone);
  EXPECT_EQ(wait_for(*large).status, HttpStatus::kUnavailable);

  const auto small = start();
  emit_text(100, FinishReason::kNone);
  EXPECT_FALSE(small->take());
  emit_text(100);
  EXPECT_EQ(wait_for(*small).status, HttpStatus::kOk);
}

TEST_F(GenerationTest, AChoiceThatEndsByItsRequestsFaultIsA400) {
  const HttpHandler api = make_api(engine, {.names = {"model"}});
  const auto reply_to = [&](const char* path, const char* body, const char* field) {
    const auto response = api({"POST", path, body}, wake);
    script.emit({.finish_reason = FinishReason::kError, .error = "no token", .error_field = field});
    return wait_for(*response);
  };
  const ResponsePart whole = reply_to("/generate", R"({"text": "a"})", "bad_words");
  EXPECT_EQ(whole.status, HttpStatus::kBadRequest);
  EXPECT_THAT(whole.body, HasSubstr(R"("param":"bad_words")"));
  EXPECT_THAT(reply_to("/v1/completions", R"({"prompt": "a", "stream": true})", "bad_words").body,
              EndsWith("\"param\":\"bad_words\",\"code\":400}}\n\ndata: [DONE]\n\n"));
}

}  // namespace
}  // namespace sailfin
