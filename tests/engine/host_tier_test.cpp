// The host tier on the deferred device, whose copies a test can hold up or break.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "core/error.h"
#include "engine/deferred_device.h"
#include "engine/lone_replies.h"

namespace sailfin {
namespace {

using namespace std::chrono_literals;

constexpr int kPromptLength = 100;
constexpr int kCachedLength = 96;

void wait_until(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (!holds()) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    std::this_thread::sleep_for(1ms);
  }
}

Request prompt_of(TokenId token, int length = kPromptLength, int max_tokens = 4) {
  Request request = {.sampling = {.seed = 1, .max_tokens = max_tokens, .logprobs = 1}};
  request.sampling.ignore_eos = true;
  for (int i = 0; i < length; ++i) request.prompt.push_back((token + i) % kTinyVocabulary);
  return request;
}

/// A cache of two or three such prompts.
class HostTierTest : public testing::Test {
 protected:
  ~HostTierTest() override { holds_loads_ = false; }

  void start(EngineOptions options = {}) {
    probe_.during_load = [this] {
      ++loads_begun_;
      while (holds_loads_) std::this_thread::sleep_for(1ms);
      if (breaks_loads_) fail("the link is down");
    };
    options.num_gpu_blocks_override = options.num_gpu_blocks_override.value_or(16);
    options.kv_offloading_size = 0.004;
    core_ = start_tiny_model(options, create_deferred_device(probe_));
  }

  Output reply_to(const Request& request) { return Replies(*core_, {request}).wait().at({0, 0}); }

  /// Gives the reply to the first of many prompts, which the others have driven to the host.
  Output serve_and_evict(const Request& request) {
    wait_until([&] { return core_->stats().host_cache_pinned == 1; });
    Output first = reply_to(request);
    for (TokenId token = 10; token < 15; ++token) reply_to(prompt_of(token));
    expect_to_become_idle(*core_);
    return first;
  }

  DeviceProbe probe_;
  std::atomic<bool> holds_loads_ = false;
  std::atomic<bool> breaks_loads_ = false;
  std::atomic<int> loads_begun_ = 0;
  std::unique_ptr<EngineCore> core_;
};

TEST_F(HostTierTest, LateCopiesChangeNoReply) {
  probe_.during_save = [] { std::this_thread::sleep_for(200us); };
  for (const char* config : {"none", R"({"method": "ngram"})"}) {
    SCOPED_TRACE(config);
    core_.reset();
    start({.max_num_seqs = 6, .max_num_batched_tokens = 40, .speculative_config = config});
    for (int round = 0; round < 2; ++round) expect_replies_as_if_alone(*core_, mixed_requests());
    EXPECT_GT(core_->stats().host_hit_tokens, 200);
  }
}

TEST_F(HostTierTest, AMovingWindowEvictsNothingThatSlowSavesHaveNotReached) {
  probe_.during_save = [] { std::this_thread::sleep_for(3ms); };
  start({.max_num_batched_tokens = 64, .num_gpu_blocks_override = 24});
  wait_until([&] { return core_->stats().host_cache_pinned == 1; });
  std::vector<Request> requests(12);
  for (TokenId token = 0; Request & request : requests)
    request = prompt_of(token++, kPromptLength, 1);
  Replies(*core_, requests).wait();
  for (const Request& request : requests) EXPECT_EQ(reply_to(request).cached_tokens, kCachedLength);
}

TEST_F(HostTierTest, OthersDecodeWhileAPromptComesBackAndItsChoicesShareOneCopy) {
  start({.num_gpu_blocks_override = 20});
  Request request = prompt_of(0);
  const Output first = serve_and_evict(request);
  holds_loads_ = true;
  request.sampling.n = 2;
  Replies returning(*core_, {request});
  wait_until([&] { return loads_begun_ > 0; });
  EXPECT_EQ(reply_to(prompt_of(50, 5, 20)).tokens.size(), 20);
  EXPECT_EQ(core_->stats().loaded.bytes, 0);

  holds_loads_ = false;
  const Replies::Joined replies = returning.wait();
  EXPECT_EQ(replies.at({0, 0}).tokens, first.tokens);
  EXPECT_EQ(replies.at({0, 1}).cached_tokens, kCachedLength);
  EXPECT_EQ(core_->stats().host_hit_tokens, kCachedLength);
}

TEST_F(HostTierTest, ACancelledLoadKeepsItsPagesUntilItEndsAndThenServesAnother) {
  start();
  const Output first = serve_and_evict(prompt_of(0));
  holds_loads_ = true;
  Replies cancelled(*core_, {prompt_of(0)});
  wait_until([&] { return loads_begun_ > 0; });
  cancelled.cancel();
  wait_until([&] { return core_->stats().running == 0; });
  EXPECT_EQ(core_->stats().cancelled_loads, 1);
  EXPECT_GT(core_->stats().kv_cache_usage, 0);
  EXPECT_GT(core_->stats().host_cache_usage, 0);

  holds_loads_ = false;
  expect_to_become_idle(*core_);
  const std::int64_t loaded = core_->stats().loaded.bytes;
  const Output again = reply_to(prompt_of(0));
  EXPECT_EQ(again.tokens, first.tokens);
  EXPECT_EQ(again.cached_tokens, kCachedLength);
  EXPECT_EQ(core_->stats().loaded.bytes, loaded);
}

TEST_F(HostTierTest, AFailureToPinLeavesWhatWasPinned) {
  std::atomic<int> pieces = 0;
  probe_.before_pin = [&] {
    if (++pieces > 1) fail("no more");
  };
  start();
  wait_until([&] { return pieces > 1 && core_->stats().host_cache_pinned > 0; });
  expect_replies_as_if_alone(*core_, mixed_requests());
  EXPECT_LT(core_->stats().host_cache_pinned, 0.1);
  EXPECT_GT(core_->stats().saved.bytes, 0);
}

TEST_F(HostTierTest, ItServesBeforeAnythingIsPinned) {
  std::atomic<bool> may_pin = false;
  probe_.before_pin = [&] { may_pin.wait(false); };
  start();
  expect_replies_as_if_alone(*core_, mixed_requests());
  EXPECT_EQ(core_->stats().host_cache_pinned, 0);
  may_pin = true;
  may_pin.notify_all();
  core_.reset();
}

TEST_F(HostTierTest, ABrokenCopyFailsTheEngine) {
  start();
  serve_and_evict(prompt_of(0));
  breaks_loads_ = true;
  EXPECT_THAT(reply_to(prompt_of(0)).error, testing::HasSubstr("the link is down"));
}

TEST_F(HostTierTest, ACopyThatHangsFailsTheEngine) {
  start({.watchdog_timeout = 1});
  serve_and_evict(prompt_of(0));
  holds_loads_ = true;
  EXPECT_THAT(reply_to(prompt_of(0)).error, testing::HasSubstr("host tier has not ended"));
}

}  // namespace
}  // namespace sailfin
