#include "server/pooling/pooling_response.h"

#include <mutex>
#include <optional>
#include <utility>

#include "server/api_error.h"
#include "server/pooling/pooling_writer.h"

namespace sailfin {
namespace {

using Clock = std::chrono::steady_clock;

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

/// What the response shares with the Engine's callback and with the thread that writes its body.
struct Exchange {
  /// As in vLLM, each text counts as a request.
  void count(const PoolingResult& result) const {
    const RankMetrics& own = metrics->of(0);
    if (!result.error.empty()) return own.failed.Increment(static_cast<double>(inputs));
    const Clock::time_point now = Clock::now();
    own.stopped.Increment(static_cast<double>(inputs));
    for (const std::vector<TokenId>& tokens : result.tokens) {
      own.prompt_tokens.Increment(static_cast<double>(tokens.size()));
      own.prompt_length.Observe(static_cast<double>(tokens.size()));
      own.latency.Observe(seconds(now - arrival));
      own.queue_time.Observe(seconds(result.scheduled_at - arrival));
      own.inference_time.Observe(seconds(now - result.scheduled_at));
    }
  }

  void write(const PoolingResult& result, HttpStatus status_of_error) {
    count(result);
    ResponsePart whole = result.error.empty()
                             ? ResponsePart{.body = write_pooling_reply(reply, result)}
                             : error_response(status_of_error, result.error);
    const std::lock_guard lock(mutex);
    part = std::move(whole);
    if (wake) wake();
  }

  PoolingReply reply;
  std::size_t inputs = 0;
  std::shared_ptr<Metrics> metrics;
  Clock::time_point arrival;

  std::mutex mutex;
  /// Null once the response has gone.
  Wake wake;
  bool has_result = false;
  std::optional<ResponsePart> part;
};

class PoolingResponse final : public HttpResponse {
 public:
  PoolingResponse(std::shared_ptr<Exchange> exchange, std::unique_ptr<Submission> submission)
      : exchange_(std::move(exchange)), submission_(std::move(submission)) {}

  ~PoolingResponse() override {
    const std::lock_guard lock(exchange_->mutex);
    exchange_->wake = nullptr;
    if (!exchange_->has_result)
      exchange_->metrics->of(0).aborted.Increment(static_cast<double>(exchange_->inputs));
  }

  std::optional<ResponsePart> take() override {
    const std::lock_guard lock(exchange_->mutex);
    return std::exchange(exchange_->part, std::nullopt);
  }

 private:
  std::shared_ptr<Exchange> exchange_;
  std::unique_ptr<Submission> submission_;
};

}  // namespace

std::unique_ptr<HttpResponse> start_pooling(Engine& engine, ReplyWorkers& workers, PoolingCall call,
                                            std::shared_ptr<Metrics> metrics,
                                            Clock::time_point arrival, const Wake& wake) {
  const auto exchange = std::make_shared<Exchange>();
  exchange->reply = std::move(call.reply);
  exchange->inputs = call.request.inputs.size();
  exchange->metrics = std::move(metrics);
  exchange->arrival = arrival;
  exchange->wake = wake;
  const auto deliver = [exchange, &engine, &workers](PoolingResult result) {
    const bool is_down = !result.error.empty() && engine.failure();
    const std::lock_guard lock(exchange->mutex);
    if (!exchange->wake) return;
    exchange->has_result = true;
    workers.post([exchange, is_down, result = std::move(result)] {
      exchange->write(result, is_down ? HttpStatus::kUnavailable : HttpStatus::kInternalError);
    });
  };
  return std::make_unique<PoolingResponse>(exchange, engine.pool(call.request, deliver));
}

}  // namespace sailfin
