#include "server/http/blocking_pool.h"

#include <gtest/gtest.h>

#include <future>
#include <memory>
#include <string>
#include <vector>

namespace sailfin {
namespace {

/// Answers once `gate` opens.
BlockingPool::Handler answer_after(const std::shared_future<void>& gate, const std::string& body) {
  return [=](const Wake& /*wake*/, const std::stop_token& /*stop*/) {
    gate.wait();
    return std::make_unique<ReadyResponse>(ResponsePart{.body = body});
  };
}

TEST(BlockingPool, AHandlerThatWaitsHoldsUpNeitherItsCallerNorAnother) {
  std::promise<void> slow_gate;
  std::promise<void> quick_gate;
  std::promise<void> slow_woken;
  std::promise<void> quick_woken;
  BlockingPool pool;
  const auto slow =
      pool.run(answer_after(slow_gate.get_future(), "slow"), [&] { slow_woken.set_value(); });
  const auto quick =
      pool.run(answer_after(quick_gate.get_future(), "quick"), [&] { quick_woken.set_value(); });

  quick_gate.set_value();
  quick_woken.get_future().wait();
  EXPECT_EQ(quick->take().value_or(ResponsePart()).body, "quick");
  EXPECT_FALSE(slow->take());
  slow_gate.set_value();
  slow_woken.get_future().wait();
  EXPECT_EQ(slow->take().value_or(ResponsePart()).body, "slow");
}

TEST(BlockingPool, ARequestThatLeavesTheLineIsFreedAtOnce) {
  std::promise<void> gate;
  const std::shared_future<void> opened = gate.get_future();
  BlockingPool pool;
  std::vector<std::unique_ptr<HttpResponse>> ahead(100);
  for (auto& response : ahead) response = pool.run(answer_after(opened, ""), [] {});
  const auto request = std::make_shared<int>();
  auto response = pool.run(
      [request](const Wake& /*wake*/, const std::stop_token& /*stop*/) { return nullptr; }, [] {});
  EXPECT_EQ(request.use_count(), 2);
  response.reset();
  EXPECT_EQ(request.use_count(), 1);
  gate.set_value();
}

TEST(BlockingPool, AHandlerIsStoppedWithItsClientOrWithThePool) {
  for (const bool client_leaves : {true, false}) {
    std::promise<void> begun;
    std::promise<void> stopped;
    auto pool = std::make_unique<BlockingPool>();
    auto response = pool->run(
        [&](const Wake& /*wake*/, const std::stop_token& stop) {
          begun.set_value();
          while (!stop.stop_requested()) std::this_thread::yield();
          stopped.set_value();
          return nullptr;
        },
        [] {});
    begun.get_future().wait();
    client_leaves ? response.reset() : pool.reset();
    EXPECT_EQ(stopped.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
  }
}

TEST(BlockingPool, AClientThatHasGoneIsNotWoken) {
  std::promise<void> begun;
  std::promise<void> gate;
  int wakes = 0;
  {
    BlockingPool pool;
    auto response = pool.run(
        [&](const Wake& wake, const std::stop_token& /*stop*/) {
          begun.set_value();
          gate.get_future().wait();
          wake();
          return std::make_unique<ReadyResponse>(ResponsePart());
        },
        [&] { ++wakes; });
    begun.get_future().wait();
    response.reset();
    gate.set_value();
  }
  EXPECT_EQ(wakes, 0);
}

}  // namespace
}  // namespace sailfin
