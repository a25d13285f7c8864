#include "server/reply/reply_workers.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace sailfin {
namespace {

constexpr unsigned kMinThreads = 2;
constexpr unsigned kMaxThreads = 8;
constexpr unsigned kCoresPerThread = 4;

}  // namespace

struct ReplyWorkers::Threads {
  boost::asio::thread_pool pool{
      std::clamp(std::thread::hardware_concurrency() / kCoresPerThread, kMinThreads, kMaxThreads)};
};

ReplyWorkers::ReplyWorkers(std::size_t most_bytes)
    : most_bytes_(most_bytes), threads_(std::make_unique<Threads>()) {}

ReplyWorkers::~ReplyWorkers() { threads_->pool.join(); }

void ReplyWorkers::post(std::function<void()> work) {
  boost::asio::post(threads_->pool, std::move(work));
}

bool ReplyWorkers::change_memory(std::size_t before, std::size_t after) {
  return (bytes_ += after - before) <= most_bytes_;
}

}  // namespace sailfin
