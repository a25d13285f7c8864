#include "server/slow_lane.h"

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
  explicit Handover(Wake wake) : wake_(std::move(wake)) {}

  bool is_wanted() {
    const std::lock_guard lock(mutex_);
    return wake_ != nullptr;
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

 private:
  std::mutex mutex_;
  Wake wake_;
  std::unique_ptr<HttpResponse> response_;
};

class LateResponse final : public HttpResponse {
 public:
  explicit LateResponse(std::shared_ptr<Handover> handover) : handover_(std::move(handover)) {}
  ~LateResponse() override { handover_->take(/*closes=*/true); }

  std::optional<ResponsePart> take() override {
    if (!response_) response_ = handover_->take(/*closes=*/false);
    return response_ ? response_->take() : std::nullopt;
  }

 private:
  std::shared_ptr<Handover> handover_;
  std::unique_ptr<HttpResponse> response_;
};

}  // namespace

struct SlowLane::Threads {
  boost::asio::thread_pool pool{kThreads};
};

SlowLane::SlowLane() : threads_(std::make_unique<Threads>()) {}

SlowLane::~SlowLane() = default;

std::unique_ptr<HttpResponse> SlowLane::run(Handler handler, const Wake& wake) {
  const auto handover = std::make_shared<Handover>(wake);
  boost::asio::post(threads_->pool, [handover, handler = std::move(handler)] {
    if (!handover->is_wanted()) return;
    std::unique_ptr<HttpResponse> response = handler([handover] { handover->wake(); });
    handover->put(response);
  });
  return std::make_unique<LateResponse>(handover);
}

}  // namespace sailfin
