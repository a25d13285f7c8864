#include "server/middleware/admission.h"

#include <fmt/core.h>

#include <utility>

#include "server/api.h"
#include "server/api_error.h"

namespace sailfin {
namespace {

ResponsePart closed_response() { return busy_response("shutdown", "the server is shutting down"); }

}  // namespace

/// Holds a request's place for as long as its response has more to give.
class Admission::Admitted final : public HttpResponse {
 public:
  Admitted(Admission& admission, const HttpRequest& request, Wake wake_connection)
      : bytes(request.body.size()),
        wake(std::move(wake_connection)),
        admission_(admission),
        protocol_(*policy_of(request).protocol) {}
  ~Admitted() override { admission_.leave(*this); }

  std::optional<ResponsePart> take() override {
    std::optional<ResponsePart> part = response->take();
    if (admission_.is_cut_off_ && !(part && part->is_last)) part = with_error(std::move(part));
    if (!part) return part;
    has_begun_ = true;
    // Before the client can see the end, so that its next request finds the place free.
    if (part->is_last) admission_.leave(*this);
    return part;
  }

  const std::size_t bytes;
  const Wake wake;
  std::unique_ptr<HttpResponse> response;

 private:
  /// A response in several parts is a stream, and each part holds whole events.
  ResponsePart with_error(std::optional<ResponsePart> unsent) const {
    ResponsePart error =
        busy_response("shutdown", "the server shut down before the reply was complete");
    if (!has_begun_) return error;
    return {.body = (unsent ? unsent->body : "") + last_events(error.error.value(), protocol_)};
  }

  Admission& admission_;
  const Protocol& protocol_;
  bool has_begun_ = false;
};

std::unique_ptr<HttpResponse> Admission::handle(const HttpHandler& handler,
                                                const HttpRequest& request, const Wake& wake) {
  const RoutePolicy::Entry entry = policy_of(request).entry;
  if (is_closed_ && entry != RoutePolicy::Entry::kAlways) {
    return std::make_unique<ReadyResponse>(closed_response());
  }
  if (entry != RoutePolicy::Entry::kQueued) return handler(request, wake);
  auto admitted = std::make_unique<Admitted>(*this, request, wake);
  if (auto refusal = enter(*admitted)) {
    return std::make_unique<ReadyResponse>(std::move(*refusal));
  }
  admitted->response = handler(request, wake);
  return admitted;
}

void Admission::close() { is_closed_ = true; }

void Admission::cut_off() {
  close();
  is_cut_off_ = true;
  const std::lock_guard lock(mutex_);
  for (const Admitted* request : admitted_) request->wake();
}

/// A request counts from here, and not from when the engine has it, so a burst cannot slip through.
std::optional<ResponsePart> Admission::enter(Admitted& request) {
  const EngineStats load = engine_.stats();
  const std::lock_guard lock(mutex_);
  if (std::ssize(admitted_) - load.running >= limits_.requests) {
    return busy_response("queue_full",
                         fmt::format("the queue is full with {} requests (--max-queued-requests)",
                                     limits_.requests));
  }
  if (load.waiting >= limits_.choices) {
    return busy_response("queue_full",
                         fmt::format("the queue is full with {} choices", load.waiting));
  }
  if (bytes_ + request.bytes > limits_.bytes) {
    return busy_response("queue_full",
                         fmt::format("the queue is full with {} MiB of requests", bytes_ >> 20));
  }
  admitted_.insert(&request);
  bytes_ += request.bytes;
  return std::nullopt;
}

void Admission::leave(Admitted& request) {
  const std::lock_guard lock(mutex_);
  if (admitted_.erase(&request) > 0) bytes_ -= request.bytes;
}

HttpHandler with_admission(HttpHandler handler, Admission& admission) {
  return [handler = std::move(handler), &admission](const HttpRequest& request, const Wake& wake) {
    return admission.handle(handler, request, wake);
  };
}

}  // namespace sailfin
