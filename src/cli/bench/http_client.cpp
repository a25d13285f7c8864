#include "cli/bench/http_client.h"

#include <curl/curl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "checkpoint/hub/certificates.h"
#include "core/error.h"

namespace sailfin::bench {
namespace {

constexpr long kConnectTimeoutSeconds = 60;
constexpr std::size_t kMaxRefusalBytes = 500;
constexpr int kEventsPerPoll = 256;

template <auto kCleanUp>
struct Deleter {
  void operator()(auto* handle) const { kCleanUp(handle); }
};

bool is_success(int status) { return status / 100 == 2; }

struct Transfer {
  int status() const {
    long code = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  static std::size_t on_data(char* data, std::size_t /*one*/, std::size_t size, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    if (is_success(self.status())) {
      self.call.on_data({data, size});
    } else {
      self.refusal.append(data, std::min(size, kMaxRefusalBytes - self.refusal.size()));
    }
    return size;
  }

  HttpOutcome outcome(CURLcode result) const {
    HttpOutcome outcome{.status = status(), .refusal = refusal};
    if (result != CURLE_OK) {
      const char* reason = detail[0] != '\0' ? detail.data() : curl_easy_strerror(result);
      outcome.error = fmt::format("{}: {}", call.url, reason);
    } else if (!is_success(outcome.status)) {
      outcome.error = fmt::format("{} answered {}: {}", call.url, outcome.status, refusal);
      std::ranges::replace(outcome.error, '\n', ' ');
    }
    return outcome;
  }

  HttpCall call;
  /// The start of the body of a response that is not a success.
  std::string refusal;
  std::array<char, CURL_ERROR_SIZE> detail{};
  std::unique_ptr<CURL, Deleter<curl_easy_cleanup>> curl{curl_easy_init()};
};

void set_options(Transfer& transfer, curl_slist* headers) {
  CURL* curl = transfer.curl.get();
  hub::trust_this_distribution(curl);
  curl_easy_setopt(curl, CURLOPT_URL, transfer.call.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_DNS_CACHE_TIMEOUT, -1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
  curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "sailfin");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer.detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::on_data);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (const auto& body = transfer.call.body) {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body->size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body->c_str());
  }
}

}  // namespace

/// Drives libcurl from epoll. curl_multi_poll would visit every transfer for each event, which
/// delays the time stamps by milliseconds once there are hundreds.
class HttpClient::Loop {
 public:
  explicit Loop(std::vector<std::string> headers) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started == CURLE_OK) multi_.reset(curl_multi_init());
    if (!multi_ || epoll_ < 0) fail("cannot start an HTTP client");
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &Loop::on_socket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERFUNCTION, &Loop::on_timer);
    curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, this);

    // "Expect:" keeps libcurl from spending a round trip on asking whether a long body is welcome.
    headers.insert(headers.end(), {"Content-Type: application/json", "Expect:"});
    for (const std::string& header : headers) {
      headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
    }
  }

  ~Loop() {
    cancel_all();
    multi_.reset();
    close(epoll_);
  }

  void cancel_all() {
    for (const auto& [curl, transfer] : transfers_) curl_multi_remove_handle(multi_.get(), curl);
    transfers_.clear();
  }

  void start(HttpCall call) {
    auto transfer = std::make_unique<Transfer>();
    CURL* curl = transfer->curl.get();
    transfer->call = std::move(call);
    if (curl != nullptr) set_options(*transfer, headers_.get());
    check(curl_multi_add_handle(multi_.get(), curl));
    transfers_[curl] = std::move(transfer);
  }

  void poll(Clock::time_point deadline) {
    const auto pause =
        std::chrono::ceil<std::chrono::milliseconds>(std::min(deadline, timer_) - Clock::now());
    std::array<epoll_event, kEventsPerPoll> events;
    const int count =
        epoll_wait(epoll_, events.data(), kEventsPerPoll, std::max<int>(pause.count(), 0));
    for (int i = 0; i < count; ++i) {
      const bool can_write = (events[i].events & EPOLLOUT) != 0;
      // An error or a hang-up shows when libcurl reads.
      const bool can_read = (events[i].events & ~EPOLLOUT) != 0;
      act(events[i].data.fd, (can_read ? CURL_CSELECT_IN : 0) | (can_write ? CURL_CSELECT_OUT : 0));
    }
    if (timer_ <= Clock::now()) {
      timer_ = Clock::time_point::max();
      act(CURL_SOCKET_TIMEOUT, 0);
    }
    end_finished_transfers();
  }

 private:
  static void check(CURLMcode code) {
    if (code != CURLM_OK) fail("the HTTP client failed: {}", curl_multi_strerror(code));
  }

  static int on_socket(CURL* /*curl*/, curl_socket_t socket, int wanted, void* context,
                       void* /*unused*/) {
    const int epoll = static_cast<Loop*>(context)->epoll_;
    if (wanted == CURL_POLL_REMOVE) {
      epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
      return 0;
    }
    epoll_event event{.data = {.fd = socket}};
    if ((wanted & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
    if ((wanted & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
    if (epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) == 0) return 0;
    return epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
  }

  static int on_timer(CURLM* /*multi*/, long milliseconds, void* context) {
    static_cast<Loop*>(context)->timer_ =
        milliseconds < 0 ? Clock::time_point::max()
                         : Clock::now() + std::chrono::milliseconds(milliseconds);
    return 0;
  }

  void act(curl_socket_t socket, int events) {
    int running = 0;
    check(curl_multi_socket_action(multi_.get(), socket, events, &running));
  }

  void end_finished_transfers() {
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
      const auto transfer = std::move(transfers_.extract(message->easy_handle).mapped());
      HttpOutcome outcome = transfer->outcome(message->data.result);
      curl_multi_remove_handle(multi_.get(), transfer->curl.get());
      transfer->call.on_end(std::move(outcome));
    }
  }

  const int epoll_ = epoll_create1(EPOLL_CLOEXEC);
  /// When libcurl wants to be called, whatever its sockets do.
  Clock::time_point timer_ = Clock::time_point::max();
  std::unique_ptr<CURLM, Deleter<curl_multi_cleanup>> multi_;
  std::unique_ptr<curl_slist, Deleter<curl_slist_free_all>> headers_;
  std::unordered_map<CURL*, std::unique_ptr<Transfer>> transfers_;
};

HttpClient::HttpClient(const std::vector<std::string>& headers)
    : loop_(std::make_unique<Loop>(headers)) {}

HttpClient::~HttpClient() = default;

void HttpClient::start(HttpCall call) { loop_->start(std::move(call)); }

void HttpClient::poll(Clock::time_point deadline) { loop_->poll(deadline); }

void HttpClient::cancel_all() { loop_->cancel_all(); }

HttpOutcome HttpClient::fetch(std::string url, std::optional<std::string> body,
                              std::string& reply) {
  std::optional<HttpOutcome> outcome;
  start({.url = std::move(url),
         .body = std::move(body),
         .on_data = [&](std::string_view data) { reply += data; },
         .on_end = [&](HttpOutcome result) { outcome = std::move(result); }});
  while (!outcome) poll(Clock::now() + std::chrono::seconds(1));
  return *outcome;
}

}  // namespace sailfin::bench
