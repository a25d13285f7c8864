// Messages over UCX's tag interface, which picks RDMA or TCP for them.

#include <poll.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <deque>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "server/fleet/ucx_link.h"

namespace sailfin {
namespace {

using Clock = std::chrono::steady_clock;

void check(ucs_status_t status, const char* action) {
  if (status != UCS_OK) fail("UCX cannot {}: {}", action, ucs_status_string(status));
}

/// Null if it has ended at once.
void* request_of(ucs_status_ptr_t result, const char* action) {
  if (UCS_PTR_IS_ERR(result)) check(UCS_PTR_STATUS(result), action);
  return result;
}

ucs_status_t status_of(void* request) {
  return request == nullptr ? UCS_OK : ucp_request_check_status(request);
}

/// It has a worker of its own, whose end is the one sure way to stop all that is under way.
class Link final : public UcxLink {
 public:
  explicit Link(ucp_context_h context) {
    ucp_worker_params_t params = {};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SINGLE;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &params, &worker), "make a worker");
    worker_.reset(worker);
    check(ucp_worker_get_efd(worker, &events_), "wait for events");
  }

  ~Link() override {
    // Its pools would report a request that is still open as a leak.
    constexpr std::chrono::seconds kMostWait(1);
    const Clock::time_point deadline = Clock::now() + kMostWait;
    for (void* request : requests_) {
      if (status_of(request) == UCS_INPROGRESS) ucp_request_cancel(worker_.get(), request);
    }
    if (endpoint_ != nullptr) {
      ucp_request_param_t params = {};
      params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
      params.flags = UCP_EP_CLOSE_FLAG_FORCE;
      void* closing = ucp_ep_close_nbx(endpoint_, &params);
      if (UCS_PTR_IS_PTR(closing)) requests_.push_front(closing);
    }
    for (void* request : requests_) {
      while (status_of(request) == UCS_INPROGRESS && Clock::now() < deadline) work(deadline);
      if (request != nullptr) ucp_request_free(request);
    }
  }

  std::string address() const override {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(worker_.get(), &address, &size), "give its address");
    std::string bytes(reinterpret_cast<const char*>(address), size);
    ucp_worker_release_address(worker_.get(), address);
    return bytes;
  }

  void connect(const std::string& address) override {
    ucp_ep_params_t params = {};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    // Otherwise, the death of the other end may abort this process.
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.arg = &failure_;
    params.err_handler.cb = [](void* failure, ucp_ep_h /*endpoint*/, ucs_status_t status) {
      *static_cast<ucs_status_t*>(failure) = status;
    };
    check(ucp_ep_create(worker_.get(), &params, &endpoint_), "reach the other server");
  }

  void send(std::span<const std::byte> bytes) override {
    check(failure_, kMove);
    const ucp_request_param_t params = {};
    requests_.push_back(request_of(
        ucp_tag_send_nbx(endpoint_, bytes.data(), bytes.size(), messages_++, &params), kMove));
  }

  void receive(std::span<std::byte> bytes) override {
    const ucp_request_param_t params = {};
    requests_.push_back(request_of(ucp_tag_recv_nbx(worker_.get(), bytes.data(), bytes.size(),
                                                    messages_++, ~ucp_tag_t{0}, &params),
                                   kMove));
  }

  bool finish_oldest(std::chrono::milliseconds time) override {
    const Clock::time_point deadline = Clock::now() + time;
    while (requests_.empty() || status_of(requests_.front()) == UCS_INPROGRESS) {
      check(failure_, kMove);
      if (Clock::now() > deadline) return false;
      work(deadline);
    }
    check(status_of(requests_.front()), kMove);
    if (requests_.front() != nullptr) ucp_request_free(requests_.front());
    requests_.pop_front();
    return true;
  }

 private:
  static constexpr const char* kMove = "move the pages";

  /// Sleeps if there is nothing to do.
  void work(Clock::time_point deadline) {
    if (ucp_worker_progress(worker_.get()) > 0 || ucp_worker_arm(worker_.get()) != UCS_OK) return;
    // A transport may finish a request without counting that as progress, or as an event.
    constexpr std::chrono::milliseconds kMostSleep(1);
    pollfd watched = {.fd = events_, .events = POLLIN, .revents = 0};
    if (Clock::now() < deadline) poll(&watched, 1, kMostSleep.count());
  }

  ucs_status_t failure_ = UCS_OK;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucp_worker_destroy};
  int events_ = -1;
  ucp_ep_h endpoint_ = nullptr;
  ucp_tag_t messages_ = 0;
  std::deque<void*> requests_;
};

/// UCX would write to standard output, and not as JSON.
void divert_log(void (*warn)(const char*)) {
  static const auto target = warn;
  static std::once_flag once;
  std::call_once(
      once, ucs_log_push_handler,
      [](const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
         const ucs_log_component_config_t* /*config*/, const char* format, va_list arguments) {
        if (level > UCS_LOG_LEVEL_WARN) return UCS_LOG_FUNC_RC_CONTINUE;
        std::array<char, 1024> text = {};
        std::vsnprintf(text.data(), text.size(), format, arguments);
        target(text.data());
        return UCS_LOG_FUNC_RC_STOP;
      });
}

class Context final : public UcxContext {
 public:
  explicit Context(const UcxOptions& options) {
    divert_log(options.warn);
    ucp_config_t* read = nullptr;
    check(ucp_config_read(nullptr, nullptr, &read), "read its UCX_ variables");
    const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read, ucp_config_release);
    check(ucp_config_modify(read, "NET_DEVICES", options.devices.c_str()), "choose its devices");
    // If the sender wrote, it could still do so after the receiver has given the pages up.
    check(ucp_config_modify(read, "RNDV_SCHEME", "get_zcopy"), "let the receiver read");
    ucp_params_t params = {};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
    params.mt_workers_shared = 1;
    check(ucp_init(&params, read, &context_), "start");
  }
  ~Context() override { ucp_cleanup(context_); }

  std::unique_ptr<UcxLink> open_link() const override { return std::make_unique<Link>(context_); }

 private:
  ucp_context_h context_ = nullptr;
};

}  // namespace
}  // namespace sailfin

extern "C" [[gnu::visibility("default")]] sailfin::UcxContext* sailfin_open_ucx(
    const sailfin::UcxOptions& options) {
  return new sailfin::Context(options);
}
