#include "core/worker_thread.h"

#include <gtest/gtest.h>

#include <memory>
#include <stdexcept>

namespace sailfin {
namespace {

TEST(WorkerThread, RunsAllTasksInOrderBeforeItEndsThoughOneThrows) {
  std::vector<int> order;
  std::future<void> failed;
  {
    WorkerThread worker;
    worker.post([&] { order.push_back(1); });
    failed = worker.post([] { throw std::range_error("no"); });
    worker.post([&] {
      worker.post([&] { order.push_back(3); });
      order.push_back(2);
    });
  }
  EXPECT_EQ(order, std::vector({1, 2, 3}));
  EXPECT_THROW(failed.get(), std::range_error);
}

TEST(WorkerThread, AFutureKeepsNothingThatItsTaskCaptured) {
  WorkerThread worker;
  const auto held = std::make_shared<int>();
  const std::future<void> end = worker.post([held] {});
  end.wait();
  EXPECT_EQ(held.use_count(), 1);
}

TEST(SleepUnlessStopped, SaysWhetherItSleptToTheEnd) {
  const std::stop_source source;
  EXPECT_TRUE(sleep_unless_stopped(source.get_token(), std::chrono::milliseconds(1)));
  const std::jthread stopper([&] { source.request_stop(); });
  EXPECT_FALSE(sleep_unless_stopped(source.get_token(), std::chrono::hours(1)));
}

}  // namespace
}  // namespace sailfin
