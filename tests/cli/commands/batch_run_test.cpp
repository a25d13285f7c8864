#include "cli/commands/batch_run.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "server/api_error.h"

namespace sailfin {
namespace {

constexpr std::size_t kLines = 50;

/// Holds a place in the server until it is destroyed.
class Served final : public HttpResponse {
 public:
  explicit Served(int& open) : open_(open) { ++open_; }
  ~Served() override { --open_; }
  std::optional<ResponsePart> take() override { return ResponsePart{.body = "{}"}; }

 private:
  int& open_;
};

/// The records and the errors among them, from a server that is busy beyond so many requests.
std::pair<std::size_t, std::size_t> run_with_places(int places) {
  const std::string path = fmt::format("{}{}.jsonl", testing::TempDir(), getpid());
  std::ofstream file(path);
  for (std::size_t line = 0; line < kLines; ++line) {
    file << R"({"custom_id": ")" << line << R"(", "url": "/v1/completions", "body": {}})" << '\n';
  }
  file.close();
  int open = 0;
  terminal::LocalApi api(
      [&](const HttpRequest& /*request*/, const Wake& /*wake*/) -> std::unique_ptr<HttpResponse> {
        if (open < places) return std::make_unique<Served>(open);
        return std::make_unique<ReadyResponse>(busy_response("queue_full", "the server is full"));
      },
      [] {});
  terminal::BatchInput input(path);
  terminal::BatchOutput output("/dev/null", input, "model");
  answer_batch(api, {.open_requests = 16}, input, output);
  std::filesystem::remove(path);
  return {output.records(), output.errors()};
}

TEST(BatchRun, ALineThatFindsTheServerBusyIsTriedAgain) {
  for (const int places : {1, 3}) {
    EXPECT_EQ(run_with_places(places), std::pair(kLines, std::size_t{0}));
  }
}

TEST(BatchRun, OneThatFindsItBusyAloneGetsNoRecord) { EXPECT_EQ(run_with_places(0).first, 0); }

}  // namespace
}  // namespace sailfin
