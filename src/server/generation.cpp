#include "server/generation.h"

#include <fmt/core.h>

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "server/reply_size.h"

namespace sailfin {
namespace {

/// Carries Outputs from the Engine's thread to the connection's. The Engine's callback shares it,
/// because an Output can still arrive after the response has gone.
class Mailbox {
 public:
  Mailbox(Wake wake, RequestMeter meter) : wake_(std::move(wake)), meter_(std::move(meter)) {}

  /// Takes over the requests whose Outputs it gets.
  void hold(std::unique_ptr<Submission> submission) {
    const std::lock_guard lock(mutex_);
    submission_ = std::move(submission);
  }

  void limit_backlog(BacklogLimit limit) {
    const std::lock_guard lock(mutex_);
    limit_ = limit;
  }

  void put(Output output) {
    const std::lock_guard lock(mutex_);
    if (!wake_) return;
    meter_.observe(output);
    if (outputs_.empty()) unread_since_ = Clock::now();
    unread_bytes_ += sizeof(Output) + content_bytes(output);
    outputs_.push_back(std::move(output));
    if (outputs_.size() == 1) wake_();
    if (limit_ && unread_bytes_ > limit_->bytes && Clock::now() - unread_since_ >= limit_->time) {
      drop_backlog();
    }
  }

  std::vector<Output> take() {
    const std::lock_guard lock(mutex_);
    unread_bytes_ = 0;
    return std::exchange(outputs_, {});
  }

  /// Cancels the requests. Once this returns, nothing is woken or kept.
  void close() {
    const std::lock_guard lock(mutex_);
    cancel();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void cancel() {
    if (submission_) meter_.abort_the_rest();
    submission_.reset();
    wake_ = nullptr;
  }

  void drop_backlog() {
    cancel();
    outputs_ = std::vector<Output>{
        {.finish_reason = FinishReason::kError,
         .error = fmt::format("the client fell {} MiB behind in reading the stream; read faster, "
                              "or ask for less at a time",
                              unread_bytes_ >> 20)}};
  }

  std::mutex mutex_;
  Wake wake_;
  RequestMeter meter_;
  std::unique_ptr<Submission> submission_;
  std::vector<Output> outputs_;
  std::optional<BacklogLimit> limit_;
  std::size_t unread_bytes_ = 0;
  Clock::time_point unread_since_;
};

class Generation final : public HttpResponse {
 public:
  Generation(const Wake& wake, RequestMeter meter)
      : mailbox_(std::make_shared<Mailbox>(wake, std::move(meter))) {}
  ~Generation() override { mailbox_->close(); }

  /// Not in the constructor, so that the mailbox is closed if this throws.
  void start(Engine& engine, std::vector<Request> requests, const WriterFactory& make_writer,
             BacklogLimit backlog) {
    mailbox_->hold(engine.submit(std::move(requests), [mailbox = mailbox_](Output output) {
      mailbox->put(std::move(output));
    }));
    writer_ = make_writer();
    if (writer_->is_stream()) mailbox_->limit_backlog(backlog);
  }

  std::optional<ResponsePart> take() override { return writer_->write(mailbox_->take()); }

 private:
  std::shared_ptr<Mailbox> mailbox_;
  std::unique_ptr<OutputWriter> writer_;
};

}  // namespace

std::unique_ptr<HttpResponse> start_generation(Engine& engine, std::vector<Request> requests,
                                               const WriterFactory& make_writer, RequestMeter meter,
                                               const Wake& wake, BacklogLimit backlog) {
  auto generation = std::make_unique<Generation>(wake, std::move(meter));
  generation->start(engine, std::move(requests), make_writer, backlog);
  return generation;
}

}  // namespace sailfin
