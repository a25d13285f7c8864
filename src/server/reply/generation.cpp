#include "server/reply/generation.h"

#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <utility>

#include "server/api_error.h"
#include "server/reply/reply_size.h"

namespace sailfin {
namespace {

/// A reply with this much to write takes milliseconds, which an I/O thread does not have.
constexpr std::size_t kLargeBytes = 256 << 10;
/// One of this size is served however much the others hold.
constexpr std::size_t kSmallShareBytes = 4 << 20;

struct Backlog {
  std::deque<Output> outputs;
  /// Of all that it had at first.
  std::size_t bytes = 0;
};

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
    if (is_cancelled_) return;
    meter_.observe(output);
    if (outputs_.empty()) unread_since_ = Clock::now();
    unread_bytes_ += sizeof(Output) + content_bytes(output);
    outputs_.push_back(std::move(output));
    if (outputs_.size() == 1) wake_();
    if (limit_ && unread_bytes_ > limit_->bytes && Clock::now() - unread_since_ >= limit_->time) {
      drop_backlog();
    }
  }

  /// `backlog` must be empty.
  void move_to(Backlog& backlog) {
    const std::lock_guard lock(mutex_);
    backlog.outputs.swap(outputs_);
    backlog.bytes = std::exchange(unread_bytes_, 0);
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    if (wake_) wake_();
  }

  /// Cancels the requests. Once this returns, nothing is woken or kept.
  void close() {
    const std::lock_guard lock(mutex_);
    cancel();
    wake_ = nullptr;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void cancel() {
    if (submission_) meter_.abort_the_rest(*submission_);
    submission_.reset();
    is_cancelled_ = true;
  }

  void drop_backlog() {
    cancel();
    outputs_ = {
        {.finish_reason = FinishReason::kError,
         .error = fmt::format("the client fell {} MiB behind in reading the stream; read faster, "
                              "or ask for less at a time",
                              unread_bytes_ >> 20)}};
  }

  std::mutex mutex_;
  Wake wake_;
  RequestMeter meter_;
  std::unique_ptr<Submission> submission_;
  bool is_cancelled_ = false;
  std::deque<Output> outputs_;
  std::optional<BacklogLimit> limit_;
  std::size_t unread_bytes_ = 0;
  Clock::time_point unread_since_;
};

/// A reply as it is being written, by one thread at a time.
class Draft {
 public:
  Draft(std::unique_ptr<OutputWriter> writer, ReplyWorkers& workers)
      : writer_(std::move(writer)), workers_(workers) {}
  ~Draft() {
    writer_.reset();
    backlog.outputs.clear();
    if (share_ > kTrimBytes) malloc_trim(0);
    workers_.change_memory(share_, 0);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  bool is_large() const { return memory() > kLargeBytes; }

  std::optional<ResponsePart> write() {
    std::optional<ResponsePart> part = writer_->write(backlog.outputs);
    if (backlog.outputs.empty()) backlog.bytes = 0;
    const std::size_t before = std::exchange(share_, memory());
    const bool has_room = share_ == before || workers_.change_memory(before, share_);
    if (has_room || share_ <= std::max(before, kSmallShareBytes) || (part && part->is_last)) {
      return part;
    }
    const std::string reason =
        fmt::format("the server is full with {} MiB of replies", workers_.most_bytes() >> 20);
    return writer_->end_with(busy_response("replies", reason), part ? std::move(part->body) : "");
  }

  Backlog backlog;

 private:
  std::size_t memory() const { return backlog.bytes + writer_->memory(); }

  std::unique_ptr<OutputWriter> writer_;
  ReplyWorkers& workers_;
  /// What `workers_` count for it.
  std::size_t share_ = 0;
};

class Generation final : public HttpResponse {
 public:
  Generation(ReplyWorkers& workers, const Wake& wake, RequestMeter meter)
      : workers_(workers), mailbox_(std::make_shared<Mailbox>(wake, std::move(meter))) {}

  ~Generation() override {
    mailbox_->close();
    if (!draft_ || !(part_.valid() || draft_->is_large())) return;
    // Freeing is slow too.
    workers_.post([draft = std::move(draft_), mailbox = std::move(mailbox_)] {});
  }

  /// Not in the constructor, so that the mailbox is closed if this throws.
  void start(Engine& engine, std::vector<Request> requests, const WriterFactory& make_writer,
             BacklogLimit backlog, const std::stop_token& stop, const Assignment& assignment) {
    const auto deliver = [mailbox = mailbox_](Output output) { mailbox->put(std::move(output)); };
    mailbox_->hold(engine.submit(std::move(requests), deliver, stop, assignment));
    std::unique_ptr<OutputWriter> writer = make_writer();
    if (writer->is_stream()) mailbox_->limit_backlog(backlog);
    draft_ = std::make_shared<Draft>(std::move(writer), workers_);
  }

  std::optional<ResponsePart> take() override {
    std::optional<ResponsePart> part;
    if (part_.valid()) {
      if (part_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return std::nullopt;
      part = part_.get();
    }
    // Only an empty mailbox wakes, so nothing is returned until it has been found empty.
    for (bool has_news = true; has_news && !part;) {
      Backlog& backlog = draft_->backlog;
      if (backlog.outputs.empty()) mailbox_->move_to(backlog);
      has_news = !backlog.outputs.empty();
      if (has_news && draft_->is_large()) {
        write_on_worker();
        return std::nullopt;
      }
      part = draft_->write();
    }
    return part;
  }

 private:
  void write_on_worker() {
    // The future keeps the task's function, which therefore must not own the draft.
    const auto task =
        std::make_shared<std::packaged_task<std::optional<ResponsePart>(Draft&)>>(&Draft::write);
    part_ = task->get_future();
    workers_.post([task, draft = draft_, mailbox = mailbox_] {
      (*task)(*draft);
      mailbox->wake();
    });
  }

  ReplyWorkers& workers_;
  std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<Draft> draft_;
  /// While it is valid, a worker has the draft.
  std::future<std::optional<ResponsePart>> part_;
};

}  // namespace

std::unique_ptr<HttpResponse> start_generation(Engine& engine, ReplyWorkers& workers,
                                               std::vector<Request> requests,
                                               const WriterFactory& make_writer, RequestMeter meter,
                                               const Wake& wake, BacklogLimit backlog,
                                               const std::stop_token& stop,
                                               const Assignment& assignment) {
  auto generation = std::make_unique<Generation>(workers, wake, std::move(meter));
  generation->start(engine, std::move(requests), make_writer, backlog, stop, assignment);
  return generation;
}

}  // namespace sailfin
