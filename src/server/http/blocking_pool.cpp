#include "server/http/blocking_pool.h"

#include <mutex>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace sailfin {
namespace {

constexpr std::size_t kThreads = 8;

/// Where a response waits for its connection. A response may wake while it holds a lock of its
/// own, so none is used or destroyed under this one.
class Handover {
 public:
  Handover(BlockingPool::Handler handler, Wake wake)
      : handler_(std::move(handler)), wake_(std::move(wake)) {}

  /// Null the second time.
  BlockingPool::Handler take_handler() {
    const std::lock_guard lock(mutex_);
    return std::exchange(handler_, nullptr);
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    if (wake_) wake_();
  }

  /// Leaves the response with the caller if its client has gone.
  void put(std::unique_ptr<HttpResponse>& response) {
    const std::lock_guard lock(mutex_);
    if (!wake_) return;
    response_ = std::move(response);
    wake_();
  }

  std::unique_ptr<HttpResponse> take(bool closes) {
    const std::lock_guard lock(mutex_);
    if (closes) wake_ = nullptr;
    return std::move(response_);
  }

  std::stop_source stop;

 private:
  std::mutex mutex_;
  /// It holds a whole request, which must not stay in the line once its client has gone.
  BlockingPool::Handler handler_;
  Wake wake_;
  std::unique_ptr<HttpResponse> response_;
};

class LateResponse final : public HttpResponse {
 public:
  explicit LateResponse(std::shared_ptr<Handover> handover) : handover_(std::move(handover)) {}
  ~LateResponse() override {
    handover_->stop.request_stop();
    handover_->take_handler();
    handover_->take(/*closes=*/true);
  }

  std::optional<ResponsePart> take() override {
    if (!response_) response_ = handover_->take(/*closes=*/false);
    return response_ ? response_->take() : std::nullopt;
  }

 private:
  std::shared_ptr<Handover> handover_;
  std::unique_ptr<HttpResponse> response_;
};

}  // namespace

struct BlockingPool::Threads {
  std::stop_source shutdown;
  boost::asio::thread_pool pool{kThreads};
};

BlockingPool::BlockingPool() : threads_(std::make_unique<Threads>()) {}

BlockingPool::~BlockingPool() { threads_->shutdown.request_stop(); }

std::unique_ptr<HttpResponse> BlockingPool::run(Handler handler, const Wake& wake) {
  const auto handover = std::make_shared<Handover>(std::move(handler), wake);
  boost::asio::post(threads_->pool, [handover, shutdown = threads_->shutdown.get_token()] {
    const Handler handler = handover->take_handler();
    if (!handler) return;
    const std::stop_callback on_shutdown(shutdown, [&] { handover->stop.request_stop(); });
    std::unique_ptr<HttpResponse> response =
        handler([handover] { handover->wake(); }, handover->stop.get_token());
    handover->put(response);
  });
  return std::make_unique<LateResponse>(handover);
}

}  // namespace sailfin
