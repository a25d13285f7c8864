#pragma once

// Only http_server.cpp and http_connection.cpp include this: Asio is slow to compile.

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>

#include "server/http/http.h"
#include "server/http/http_limits.h"
#include "server/http/tls.h"

namespace sailfin {

/// Of TCP, or of a Unix domain.
using Socket = boost::asio::generic::stream_protocol::socket;

/// Nothing for a Unix domain socket.
std::optional<boost::asio::ip::tcp::endpoint> as_tcp(const Socket::endpoint_type& endpoint);

struct HttpService {
  HttpHandler handler;
  /// May be null.
  HttpObserver observer;
  HttpLimits limits;
  boost::asio::any_io_executor workers;
  boost::asio::any_io_executor workers_for_large_bodies;
  /// Null for plain HTTP.
  const TlsContext* tls = nullptr;
  /// The server waits for whoever holds what this gives. It gives null once a shutdown has begun.
  std::function<std::shared_ptr<void>()> delay_shutdown;
  /// What counts against HttpLimits::all_body_bytes.
  mutable std::atomic<std::size_t> held_body_bytes = 0;
};

/// Serves one client's requests in turn, on the strand of its socket.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  /// One that `is_surplus` serves a single request, and only if that has no body.
  HttpConnection(Socket socket, const HttpService& service, bool is_surplus);

  // Any thread may call these two.
  void start(std::function<void()> on_end);
  void close();

 private:
  template <typename T>
  using Task = boost::asio::awaitable<T>;
  using Clock = std::chrono::steady_clock;
  struct Incoming;
  class Framing;
  class Witness;

  Task<void> serve();
  /// False when the connection has no further use.
  Task<bool> serve_request();
  /// False if the client has gone or stays silent.
  Task<bool> wait_for_next_request();
  Task<boost::system::error_code> read_request(Incoming& incoming);
  Task<std::unique_ptr<HttpResponse>> handle(const HttpRequest& request);
  /// False unless all of it was written.
  Task<bool> write_response(HttpResponse& response, Framing& framing, Witness& witness);
  Task<void> send_part(const ResponsePart& part, Framing& framing);
  Task<void> refuse(ResponsePart error);
  Task<void> wait_for_hang_up();
  Task<void> discard_input();

  /// Whatever waits for the socket at that time fails. It is cheap enough for every write.
  void set_deadline(Clock::time_point deadline);
  void watch_deadline();

  // Only these touch the TLS session.
  Task<void> shake_hands();
  /// Adds some bytes to `input_`.
  Task<boost::system::error_code> receive(std::size_t most_bytes);
  /// Throws if the client has gone.
  Task<void> send(std::string_view bytes);
  void say_goodbye();
  /// Repeats `attempt` until it is done, and gives its bytes; nothing if the connection has ended.
  Task<std::optional<std::size_t>> complete(std::function<TlsResult()> attempt);

  Socket socket_;
  std::optional<TlsSession> tls_;
  const HttpService& service_;
  bool is_surplus_;
  bool is_on_loopback_ = false;
  /// Its IP address, if it has one.
  std::string client_;
  boost::beast::flat_buffer input_;
  /// Expires when a heartbeat is due. Cancelling it is how a Wake resumes write_response.
  boost::asio::steady_timer alarm_;
  Clock::time_point deadline_ = Clock::time_point::max();
  /// Expires no later than the deadline, and is then set again if that has moved.
  boost::asio::steady_timer deadline_timer_;
  bool is_late_ = false;
};

}  // namespace sailfin
