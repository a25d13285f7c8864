#include "server/http/http_connection.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "core/ascii.h"
#include "core/log.h"
#include "server/api_error.h"
#include "server/http/request_target.h"

namespace sailfin {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::use_awaitable;
using namespace asio::experimental::awaitable_operators;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::size_t kReadBytes = 16 << 10;
constexpr std::size_t kMostReadBytes = 256 << 10;
/// Each piece that leaves shows that the client still reads.
constexpr std::size_t kWriteBytes = 256 << 10;
constexpr std::size_t kMaxPipelinedBytes = 1 << 20;
constexpr std::chrono::seconds kLingerTime(5);
/// A timer is never this late unless the process was stopped, which is no fault of the client's.
constexpr std::chrono::seconds kSignOfStop(1);
constexpr std::chrono::seconds kGraceAfterStop(5);
constexpr auto kNever = std::chrono::steady_clock::time_point::max();
constexpr unsigned kHttp11 = 11;
constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

/// What to tell a client whose request could not be read; nothing if it has gone.
std::optional<ResponsePart> refusal_for(const error_code& error, const HttpLimits& limits) {
  if (error == asio::error::timed_out) {
    return error_response(HttpStatus::kRequestTimeout, "the request came too slowly, or stopped");
  }
  if (error == asio::error::no_descriptors) {
    return busy_response("connections",
                         fmt::format("the server is full with {} connections", limits.connections));
  }
  if (error == asio::error::no_buffer_space) {
    return busy_response("request_bodies",
                         fmt::format("the server is full with {} MiB of request bodies",
                                     limits.all_body_bytes >> 20));
  }
  if (error == http::error::body_limit) {
    return error_response(
        HttpStatus::kContentTooLarge,
        fmt::format("the request body is larger than {} MiB", limits.body_bytes >> 20));
  }
  if (error == http::error::header_limit) {
    return error_response(
        HttpStatus::kHeadersTooLarge,
        fmt::format("the request headers are larger than {} KiB", limits.header_bytes >> 10));
  }
  const bool is_from_parser = error.category() == error_code(http::error::bad_method).category();
  if (!is_from_parser) return std::nullopt;
  return error_response(HttpStatus::kBadRequest, "the request is not HTTP/1: " + error.message());
}

HttpHeaders headers_of(const http::fields& fields) {
  HttpHeaders headers;
  for (const auto& field : fields) {
    headers.emplace_back(lower_case(field.name_string()), field.value());
  }
  return headers;
}

bool is_loopback(const asio::ip::address& address) {
  if (!address.is_v6() || !address.to_v6().is_v4_mapped()) return address.is_loopback();
  return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).is_loopback();
}

/// Some clients end a body with a line break that its length leaves out (RFC 9112, section 2.2).
void skip_line_breaks(boost::beast::flat_buffer& input) {
  const std::string_view text(static_cast<const char*>(input.data().data()), input.size());
  input.consume(std::min(text.find_first_not_of("\r\n"), text.size()));
}

asio::awaitable<std::unique_ptr<HttpResponse>> call(const HttpHandler& handler,
                                                    const HttpRequest& request, const Wake& wake) {
  co_return handler(request, wake);
}

void log_failure(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const boost::system::system_error&) {
    return;  // The client has gone, which is no news.
  } catch (const std::exception& error) {
    log_error("A connection failed: {}", error.what());
  }
}

}  // namespace

std::optional<tcp::endpoint> as_tcp(const Socket::endpoint_type& endpoint) {
  if (endpoint.protocol().family() == AF_UNIX) return std::nullopt;
  tcp::endpoint copy;
  std::memcpy(copy.data(), endpoint.data(), endpoint.size());
  return copy;
}

struct HttpConnection::Incoming {
  explicit Incoming(const HttpService& owner) : service(owner) {
    parser.header_limit(service.limits.header_bytes);
    parser.body_limit(service.limits.body_bytes);
  }
  ~Incoming() { release_body(); }

  /// False if there is no room. A body counts as it arrives, or a mere header could take the room.
  bool hold_body() {
    const std::size_t size = parser.get().body().size();
    if (size <= service.limits.small_body_bytes) return true;
    const std::size_t more = size - std::exchange(held_bytes, size);
    return (service.held_body_bytes += more) <= service.limits.all_body_bytes;
  }

  /// Reads grow with a body, so a long one takes few, and a mere header still takes no room.
  std::size_t next_read_bytes() const {
    if (!parser.is_header_done()) return kReadBytes;
    const std::size_t due = parser.content_length_remaining().value_or(0);
    return std::clamp(std::min(parser.get().body().size(), due), kReadBytes, kMostReadBytes);
  }

  void release_body() { service.held_body_bytes -= std::exchange(held_bytes, 0); }

  /// By when more of it must have come.
  Clock::time_point deadline(Clock::duration head_time) const {
    if (!parser.is_header_done()) return start + head_time;
    const std::chrono::seconds earned(parser.get().body().size() /
                                      service.limits.body_bytes_per_second);
    return std::min(start + earned, Clock::now()) + service.limits.body_time;
  }

  const HttpService& service;
  const Clock::time_point start = Clock::now();
  http::request_parser<http::string_body> parser;
  std::size_t held_bytes = 0;
};

/// Turns the parts of one response into bytes, so that a usual part takes a single write.
class HttpConnection::Framing {
 public:
  Framing() = default;
  Framing(const http::request<http::string_body>& request, bool may_keep_alive)
      : keep_alive_(may_keep_alive && request.keep_alive()),
        knows_chunks_(request.version() >= kHttp11),
        omits_body_(request.method() == http::verb::head) {}

  bool keep_alive() const { return keep_alive_; }

  struct Bytes {
    std::string before;
    std::string_view body;
    std::string after;
  };

  Bytes encode(const ResponsePart& part) {
    Bytes bytes = {.before = std::exchange(has_begun_, true) ? std::string() : encode_head(part)};
    if (omits_body_) return bytes;
    bytes.body = part.body;
    if (!is_chunked_) return bytes;
    if (!part.body.empty()) {
      bytes.before += fmt::format("{:x}\r\n", part.body.size());
      bytes.after = "\r\n";
    }
    if (part.is_last) bytes.after += "0\r\n\r\n";
    return bytes;
  }

 private:
  std::string encode_head(const ResponsePart& part) {
    const auto status = static_cast<unsigned>(part.status);
    std::string head = fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: {}\r\n", status,
        std::string_view(http::obsolete_reason(http::int_to_status(status))), part.content_type);
    for (const auto& [name, value] : part.headers) head += fmt::format("{}: {}\r\n", name, value);
    if (part.is_last) {
      head += fmt::format("Content-Length: {}\r\n", part.body.size());
    } else if (knows_chunks_) {
      is_chunked_ = true;
      head += "Transfer-Encoding: chunked\r\n";
    } else {
      keep_alive_ = false;  // HTTP/1.0, which proxies still speak, ends a stream by closing.
    }
    return head + (keep_alive_ ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n");
  }

  bool keep_alive_ = false;
  bool knows_chunks_ = false;
  bool omits_body_ = false;
  bool has_begun_ = false;
  bool is_chunked_ = false;
};

/// Tells the observer of one exchange: at its last part, or else when it is given up.
class HttpConnection::Witness {
 public:
  Witness(const HttpConnection& connection, const HttpRequest* request)
      : observer_(connection.service_.observer),
        exchange_{.request = request, .client = connection.client_} {}
  ~Witness() {
    if (!exchange_.is_complete) tell();
  }
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;

  void see(const ResponsePart& part) {
    if (exchange_.status == HttpExchange::kClientLeft) {
      exchange_.status = static_cast<int>(part.status);
      exchange_.refusal = part.refusal;
    }
    exchange_.is_complete = part.is_last;
    if (part.is_last) tell();
  }

 private:
  void tell() {
    exchange_.time = Clock::now() - start_;
    if (observer_) observer_(exchange_);
  }

  const HttpObserver& observer_;
  HttpExchange exchange_;
  Clock::time_point start_ = Clock::now();
};

HttpConnection::HttpConnection(Socket socket, const HttpService& service, bool is_surplus)
    : socket_(std::move(socket)),
      service_(service),
      is_surplus_(is_surplus),
      alarm_(socket_.get_executor(), kNever),
      deadline_timer_(socket_.get_executor(), kNever) {}

void HttpConnection::start(std::function<void()> on_end) {
  asio::co_spawn(
      alarm_.get_executor(), serve(),
      [self = shared_from_this(), on_end = std::move(on_end)](const std::exception_ptr& failure) {
        log_failure(failure);
        on_end();
      });
}

void HttpConnection::close() {
  asio::post(alarm_.get_executor(), [self = shared_from_this()] {
    error_code ignored;
    std::ignore = self->socket_.close(ignored);
  });
}

HttpConnection::Task<void> HttpConnection::serve() {
  if (const std::optional<tcp::endpoint> local = as_tcp(socket_.local_endpoint())) {
    socket_.set_option(tcp::no_delay(true));
    socket_.set_option(tcp::socket::keep_alive(true));
    is_on_loopback_ = is_loopback(local->address());
    client_ = as_tcp(socket_.remote_endpoint()).value_or(tcp::endpoint()).address().to_string();
  }
  input_.reserve(kReadBytes);
  if (service_.tls != nullptr) {
    set_deadline(Clock::now() + service_.limits.handshake_time);
    co_await shake_hands();
    if (!tls_) co_return;
  }
  for (bool is_usable = true; is_usable;) {
    is_usable = co_await serve_request();
    if (is_usable) is_usable = co_await wait_for_next_request();
  }
  say_goodbye();
}

HttpConnection::Task<bool> HttpConnection::serve_request() {
  Incoming incoming(service_);
  const error_code error = co_await read_request(incoming);
  if (input_.capacity() > 2 * kReadBytes) input_.shrink_to_fit();
  if (error) {
    std::string().swap(incoming.parser.get().body());
    incoming.release_body();
    if (auto refusal = refusal_for(error, service_.limits)) co_await refuse(std::move(*refusal));
    co_return false;
  }

  set_deadline(kNever);
  const std::shared_ptr<void> shutdown_delay = service_.delay_shutdown();
  auto& message = incoming.parser.get();
  Framing framing(message, /*may_keep_alive=*/shutdown_delay != nullptr && !is_surplus_);
  RequestTarget target = parse_target(message.target());
  if (!target.authority.empty()) message.set(http::field::host, target.authority);
  HttpRequest request{.method = message.method_string(),
                      .path = std::move(target.path),
                      .body = std::move(message.body()),
                      .headers = headers_of(message),
                      .is_on_loopback = is_on_loopback_};
  Witness witness(*this, &request);
  const std::unique_ptr<HttpResponse> response = co_await handle(request);
  std::string().swap(request.body);  // The response may take minutes.
  incoming.release_body();

  const auto outcome = co_await (write_response(*response, framing, witness) || wait_for_hang_up());
  const bool* is_written = std::get_if<bool>(&outcome);
  co_return is_written != nullptr && *is_written&& framing.keep_alive();
}

HttpConnection::Task<bool> HttpConnection::wait_for_next_request() {
  set_deadline(Clock::now() + service_.limits.idle_time);
  for (skip_line_breaks(input_); input_.size() == 0; skip_line_breaks(input_)) {
    const error_code error = co_await receive(kReadBytes);
    if (error || is_late_) co_return false;
  }
  co_return true;
}

HttpConnection::Task<error_code> HttpConnection::read_request(Incoming& incoming) {
  const HttpLimits& limits = service_.limits;
  auto& parser = incoming.parser;
  while (!parser.is_done()) {
    const bool had_header = parser.is_header_done();
    error_code error = http::error::need_more;
    if (!parser.got_some()) skip_line_breaks(input_);
    if (input_.size() > 0) input_.consume(parser.put(input_.data(), error));
    if (error == http::error::need_more) {
      // The parser has no limit of its own for the lines between chunks.
      if (input_.size() > limits.header_bytes) co_return http::error::header_limit;
      set_deadline(incoming.deadline(is_surplus_ ? limits.surplus_head_time : limits.head_time));
      error = co_await receive(incoming.next_read_bytes());
      if (is_late_) co_return asio::error::timed_out;
    }
    if (error == asio::error::eof && parser.got_some()) co_return http::error::partial_message;
    if (error) co_return error;
    if (!incoming.hold_body()) co_return asio::error::no_buffer_space;
    const bool is_body_next = !had_header && parser.is_header_done() && !parser.is_done();
    if (is_body_next && is_surplus_) co_return asio::error::no_descriptors;
    if (is_body_next && boost::beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      co_await send(kContinue);
    }
  }
  co_return error_code();
}

HttpConnection::Task<std::unique_ptr<HttpResponse>> HttpConnection::handle(
    const HttpRequest& request) {
  const Wake wake = [this] {
    asio::post(alarm_.get_executor(), [self = shared_from_this()] { self->alarm_.cancel(); });
  };
  if (request.body.empty()) co_return service_.handler(request, wake);
  const bool is_large = request.body.size() > service_.limits.usual_body_bytes;
  const auto& workers = is_large ? service_.workers_for_large_bodies : service_.workers;
  co_return co_await asio::co_spawn(workers, call(service_.handler, request, wake), use_awaitable);
}

HttpConnection::Task<bool> HttpConnection::write_response(HttpResponse& response, Framing& framing,
                                                          Witness& witness) {
  alarm_.expires_at(kNever);
  // It must not throw: `||` would then go on waiting for the client to hang up.
  try {
    std::optional<Heartbeat> heartbeat;
    while (true) {
      std::optional<ResponsePart> part = response.take();
      if (!part) {
        // No Wake is lost, because one cannot run on this strand between take() and the wait.
        error_code woken;
        co_await alarm_.async_wait(asio::redirect_error(use_awaitable, woken));
        if (woken || !heartbeat) continue;
        part = {.body = std::string(heartbeat->text), .is_last = false};
      }
      witness.see(*part);
      co_await send_part(*part, framing);
      if (part->is_last) co_return true;
      if (!heartbeat) heartbeat = part->heartbeat;
      if (heartbeat) alarm_.expires_after(heartbeat->interval);
    }
  } catch (const std::exception&) {
    log_failure(std::current_exception());
  }
  co_return false;
}

HttpConnection::Task<void> HttpConnection::send_part(const ResponsePart& part, Framing& framing) {
  Framing::Bytes bytes = framing.encode(part);
  // Copying a large body would double its memory, and keep this thread from other connections.
  if (bytes.body.size() > kWriteBytes) {
    co_await send(bytes.before);
    co_await send(bytes.body);
    co_await send(bytes.after);
  } else {
    co_await send(bytes.before.append(bytes.body).append(bytes.after));
  }
}

HttpConnection::Task<void> HttpConnection::refuse(ResponsePart error) {
  Framing framing;
  Witness(*this, nullptr).see(error);
  co_await send_part(error, framing);
  say_goodbye();
  // Closing with unread input resets the connection, and the client would never see the reason.
  socket_.shutdown(tcp::socket::shutdown_send);
  set_deadline(Clock::now() + kLingerTime);
  co_await discard_input();
}

/// Keeps what arrives meanwhile, which is the start of the next request.
HttpConnection::Task<void> HttpConnection::wait_for_hang_up() {
  error_code error;
  while (input_.size() < kMaxPipelinedBytes) {
    error = co_await receive(kReadBytes);
    if (error) co_return;
  }
  co_await socket_.async_wait(tcp::socket::wait_error, asio::redirect_error(use_awaitable, error));
}

HttpConnection::Task<void> HttpConnection::discard_input() {
  error_code error;
  auto token = asio::redirect_error(use_awaitable, error);
  while (!error && !is_late_) co_await socket_.async_read_some(input_.prepare(kReadBytes), token);
}

void HttpConnection::set_deadline(Clock::time_point deadline) {
  deadline_ = deadline;
  is_late_ = false;
  if (deadline < deadline_timer_.expiry()) watch_deadline();
}

void HttpConnection::watch_deadline() {
  deadline_timer_.expires_at(deadline_);
  if (deadline_ == kNever) return;
  deadline_timer_.async_wait([weak = weak_from_this()](const error_code& cancelled) {
    const std::shared_ptr<HttpConnection> self = weak.lock();
    if (cancelled || !self) return;
    const Clock::time_point now = Clock::now();
    if (now - kSignOfStop >= self->deadline_) {
      self->deadline_ = now + kGraceAfterStop;
    } else if (now >= self->deadline_) {
      self->deadline_ = kNever;
      self->is_late_ = true;
      error_code ignored;
      std::ignore = self->socket_.cancel(ignored);
    }
    self->watch_deadline();
  });
}

/// Sets `tls_` if it succeeds.
HttpConnection::Task<void> HttpConnection::shake_hands() {
  socket_.non_blocking(true);
  TlsSession session(*service_.tls, socket_.native_handle());
  const std::optional<std::size_t> done = co_await complete([&] { return session.shake_hands(); });
  if (done) tls_ = std::move(session);
}

HttpConnection::Task<error_code> HttpConnection::receive(std::size_t most_bytes) {
  const asio::mutable_buffer room = input_.prepare(most_bytes);
  error_code error;
  if (!tls_) {
    const std::size_t count =
        co_await socket_.async_read_some(room, asio::redirect_error(use_awaitable, error));
    input_.commit(count);
    co_return error;
  }
  const std::span bytes(static_cast<char*>(room.data()), room.size());
  const std::optional<std::size_t> count = co_await complete([&] { return tls_->read(bytes); });
  input_.commit(count.value_or(0));
  if (!count) error = asio::error::connection_reset;
  co_return error;
}

HttpConnection::Task<void> HttpConnection::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, kWriteBytes);
    bytes.remove_prefix(piece.size());
    set_deadline(Clock::now() + service_.limits.write_time);
    if (!tls_) {
      co_await asio::async_write(socket_, asio::buffer(piece), use_awaitable);
      continue;
    }
    const std::optional<std::size_t> count = co_await complete([&] { return tls_->write(piece); });
    if (!count) throw boost::system::system_error(asio::error::broken_pipe);
  }
  set_deadline(kNever);
}

void HttpConnection::say_goodbye() {
  if (tls_ && socket_.is_open()) tls_->say_goodbye();
}

HttpConnection::Task<std::optional<std::size_t>> HttpConnection::complete(
    std::function<TlsResult()> attempt) {
  using State = TlsResult::State;
  // OpenSSL would never yield to other connections for as long as this client keeps sending.
  co_await asio::post(socket_.get_executor(), use_awaitable);
  error_code error;
  // Once the socket is closed, its number may be another's.
  while (!error && !is_late_ && socket_.is_open()) {
    const TlsResult result = attempt();
    if (result.state == State::kDone) co_return result.bytes;
    if (result.state == State::kClosed) break;
    const auto event =
        result.state == State::kWaitToRead ? tcp::socket::wait_read : tcp::socket::wait_write;
    co_await socket_.async_wait(event, asio::redirect_error(use_awaitable, error));
  }
  co_return std::nullopt;
}

}  // namespace sailfin
