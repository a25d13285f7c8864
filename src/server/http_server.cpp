#include "server/http_server.h"

#include <algorithm>
#include <csignal>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>

#include "core/error.h"
#include "core/log.h"
#include "server/file_limit.h"
#include "server/http_connection.h"

namespace sailfin {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// At least two of each, so that one huge prompt or reply holds up nobody else.
constexpr unsigned kMinThreads = 2;
constexpr unsigned kMaxIoThreads = 4;
constexpr unsigned kMaxWorkers = 16;
constexpr unsigned kCoresPerIoThread = 4;
constexpr std::chrono::milliseconds kAcceptRetryDelay(250);

/// Prefers IPv4: clients of "localhost" try 127.0.0.1 too, but those of 127.0.0.1 never try ::1.
tcp::endpoint resolve(asio::io_context& io, const std::string& host, int port) {
  error_code error;
  const auto results =
      tcp::resolver(io).resolve(host, std::to_string(port), tcp::resolver::passive, error);
  if (error) fail("cannot resolve --host '{}': {}", host, error.message());
  for (const auto& result : results) {
    if (result.endpoint().address().is_v4()) return result.endpoint();
  }
  return results.begin()->endpoint();
}

std::string address_of(const tcp::endpoint& endpoint) {
  const std::string host = endpoint.address().to_string();
  if (endpoint.address().is_v6()) return fmt::format("[{}]:{}", host, endpoint.port());
  return fmt::format("{}:{}", host, endpoint.port());
}

void check_listening(const error_code& error, const tcp::endpoint& endpoint) {
  if (!error) return;
  fail("cannot listen on {}: {}; choose another --port or --host", address_of(endpoint),
       error.message());
}

}  // namespace

/// Accepts connections and keeps track of them. Its members are used on `strand_` alone.
class HttpServer::Listener {
 public:
  Listener(const std::string& host, int port, std::optional<TlsContext> tls)
      : tls_(std::move(tls)) {
    const tcp::endpoint endpoint = resolve(io_, host, port);
    error_code error;
    std::ignore = acceptor_.open(endpoint.protocol(), error);
    check_listening(error, endpoint);
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    std::ignore = acceptor_.bind(endpoint, error);
    check_listening(error, endpoint);
  }

  void run(const HttpHandler& handler) {
    const tcp::endpoint endpoint = acceptor_.local_endpoint();
    error_code error;
    std::ignore = acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    check_listening(error, endpoint);

    asio::signal_set signals(strand_, SIGINT, SIGTERM);
    signals.async_wait([this](const error_code& /*error*/, int /*signal*/) { stop(); });
    const unsigned cores = std::thread::hardware_concurrency();
    asio::thread_pool workers(std::clamp(cores, kMinThreads, kMaxWorkers));
    const HttpService service{
        .handler = handler, .workers = workers.get_executor(), .tls = tls_ ? &*tls_ : nullptr};
    accept(service);

    std::vector<std::jthread> threads(
        std::clamp(cores / kCoresPerIoThread, kMinThreads, kMaxIoThreads));
    for (std::jthread& thread : threads) thread = std::jthread([this] { io_.run(); });
    log_info("Ready at {}://{}", tls_ ? "https" : "http", address_of(endpoint));
  }

 private:
  void accept(const HttpService& service) {
    const asio::any_io_executor own_strand = asio::make_strand(io_);
    acceptor_.async_accept(own_strand, [&](const error_code& error, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) return accept_later(service, error);
      adopt(std::make_shared<HttpConnection>(std::move(socket), service));
      accept(service);
    });
  }

  /// Out of file descriptors, accepting again at once would spin.
  void accept_later(const HttpService& service, const error_code& cause) {
    log_warning("Cannot accept a connection: {}", cause.message());
    retry_timer_.expires_after(kAcceptRetryDelay);
    retry_timer_.async_wait([&](const error_code& /*error*/) { accept(service); });
  }

  void adopt(const std::shared_ptr<HttpConnection>& connection) {
    connections_.insert(connection);
    connection->start([this, connection] {
      asio::post(strand_, [this, connection] { connections_.erase(connection); });
    });
  }

  /// The I/O threads end by themselves once every connection has unwound.
  void stop() {
    log_info("Shutting down");
    acceptor_.close();
    for (const auto& connection : connections_) connection->close();
  }

  std::optional<TlsContext> tls_;
  asio::io_context io_;
  asio::strand<asio::io_context::executor_type> strand_ = asio::make_strand(io_);
  tcp::acceptor acceptor_{strand_};
  asio::steady_timer retry_timer_{strand_};
  std::unordered_set<std::shared_ptr<HttpConnection>> connections_;
};

HttpServer::HttpServer(const std::string& host, int port, std::optional<TlsContext> tls)
    : listener_(std::make_unique<Listener>(host, port, std::move(tls))) {
  raise_file_limit();
}

HttpServer::~HttpServer() = default;

void HttpServer::run(const HttpHandler& handler) { listener_->run(handler); }

}  // namespace sailfin
