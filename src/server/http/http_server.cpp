#include "server/http/http_server.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>

#include "core/error.h"
#include "core/log.h"
#include "server/http/file_limit.h"
#include "server/http/http_connection.h"

namespace sailfin {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Acceptor = asio::basic_socket_acceptor<Socket::protocol_type>;
using Endpoint = Socket::endpoint_type;
using LocalEndpoint = asio::local::stream_protocol::endpoint;

// At least two of each, so that one huge prompt or reply holds up nobody else.
constexpr unsigned kMinThreads = 2;
constexpr unsigned kMaxIoThreads = 4;
constexpr unsigned kMaxWorkers = 16;
constexpr unsigned kCoresPerIoThread = 4;
constexpr unsigned kWorkersPerLargeWorker = 4;
constexpr std::chrono::milliseconds kAcceptRetryDelay(250);
constexpr std::chrono::milliseconds kFullRetryDelay(10);
/// For the last words of the responses that a shutdown cuts off.
constexpr std::chrono::seconds kFarewellTime(1);
/// The engine, its libraries and its other hosts need files too.
constexpr std::size_t kReservedFiles = 256;

/// A long prompt takes a few megabytes while it is parsed. glibc would return them to the kernel
/// after each request, and faulting them in again takes longer than the parsing. It raises these
/// limits itself, but only once it has freed a block of that size.
void keep_freed_memory() {
#ifdef __GLIBC__
  constexpr int kLargestFromHeap = 16 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestFromHeap);
  mallopt(M_TRIM_THRESHOLD, 2 * kLargestFromHeap);
#endif
}

HttpLimits within_file_limit(HttpLimits limits) {
  const std::size_t files = raise_file_limit();
  const std::size_t sockets = files - std::min(kReservedFiles, files / 4);
  limits.surplus_connections = std::min(limits.surplus_connections, sockets / 8);
  limits.connections = std::min(limits.connections, sockets - limits.surplus_connections);
  return limits;
}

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

/// A server that was killed leaves its file behind. Any other file stays, and so fails the bind.
LocalEndpoint claim_path(asio::io_context& io, const std::string& path) {
  if (path.size() >= sizeof(sockaddr_un::sun_path)) {
    fail("--uds may have at most {} bytes", sizeof(sockaddr_un::sun_path) - 1);
  }
  const LocalEndpoint endpoint(path);
  error_code error;
  std::ignore = asio::local::stream_protocol::socket(io).connect(endpoint, error);
  if (error == asio::error::connection_refused && std::filesystem::is_socket(path)) {
    unlink(path.c_str());
  }
  return endpoint;
}

std::string address_of(const tcp::endpoint& endpoint) {
  const std::string host = endpoint.address().to_string();
  if (endpoint.address().is_v6()) return fmt::format("[{}]:{}", host, endpoint.port());
  return fmt::format("{}:{}", host, endpoint.port());
}

}  // namespace

/// Accepts connections and keeps track of them. Its members are used on `strand_` alone.
class HttpServer::Listener {
 public:
  Listener(const ListeningAddress& address, std::optional<TlsContext> tls, HttpLimits limits)
      : path_(address.path), tls_(std::move(tls)), limits_(within_file_limit(limits)) {
    const Endpoint endpoint = path_.empty() ? Endpoint(resolve(io_, address.host, address.port))
                                            : Endpoint(claim_path(io_, path_));
    error_code error;
    std::ignore = acceptor_.open(endpoint.protocol(), error);
    check_listening(error, endpoint);
    acceptor_.set_option(Acceptor::reuse_address(true));
    std::ignore = acceptor_.bind(endpoint, error);
    check_listening(error, endpoint);
  }

  void run(const HttpHandler& handler, Shutdown shutdown, const HttpObserver& observer) {
    const Endpoint endpoint = acceptor_.local_endpoint();
    error_code error;
    std::ignore = acceptor_.listen(Acceptor::max_listen_connections, error);
    check_listening(error, endpoint);

    keep_freed_memory();
    shutdown_ = std::move(shutdown);
    shutdown_delay_ = std::shared_ptr<void>(
        this, [this](void* /*listener*/) { asio::post(strand_, [this] { stop(); }); });
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    wait_for_signal();
    const unsigned cores = std::thread::hardware_concurrency();
    const unsigned worker_count = std::clamp(cores, kMinThreads, kMaxWorkers);
    asio::thread_pool workers(worker_count);
    asio::thread_pool large_workers(std::max(worker_count / kWorkersPerLargeWorker, kMinThreads));
    const HttpService service{.handler = handler,
                              .observer = observer,
                              .limits = limits_,
                              .workers = workers.get_executor(),
                              .workers_for_large_bodies = large_workers.get_executor(),
                              .tls = tls_ ? &*tls_ : nullptr,
                              .delay_shutdown = [this] {
                                const std::lock_guard lock(delay_mutex_);
                                return shutdown_delay_;
                              }};
    accept(service);

    std::vector<std::jthread> threads(
        std::clamp(cores / kCoresPerIoThread, kMinThreads, kMaxIoThreads));
    for (std::jthread& thread : threads) thread = std::jthread([this] { io_.run(); });
    log_info("Ready at {}{}://{}", tls_ ? "https" : "http", path_.empty() ? "" : "+unix",
             name_of(endpoint));
  }

 private:
  enum class Stage { kServing, kDraining, kCuttingOff, kStopped };

  std::string name_of(const Endpoint& endpoint) const {
    const std::optional<tcp::endpoint> of_tcp = as_tcp(endpoint);
    return of_tcp ? address_of(*of_tcp) : path_;
  }

  void check_listening(const error_code& error, const Endpoint& endpoint) const {
    if (!error) return;
    fail("cannot listen on {}: {}; choose another {}", name_of(endpoint), error.message(),
         path_.empty() ? "--port or --host" : "--uds");
  }

  void accept(const HttpService& service) {
    // Further clients wait in the kernel's backlog, as those of the surplus leave quickly.
    if (connections_.size() >= limits_.connections + limits_.surplus_connections) {
      return accept_later(service, kFullRetryDelay);
    }
    const asio::any_io_executor own_strand = asio::make_strand(io_);
    acceptor_.async_accept(own_strand, [&](const error_code& error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {
        // Out of file descriptors, accepting again at once would spin.
        log_warning("Cannot accept a connection: {}", error.message());
        return accept_later(service, kAcceptRetryDelay);
      }
      const bool is_surplus = connections_.size() >= limits_.connections;
      adopt(std::make_shared<HttpConnection>(std::move(socket), service, is_surplus));
      accept(service);
    });
  }

  void accept_later(const HttpService& service, std::chrono::milliseconds delay) {
    retry_timer_.expires_after(delay);
    retry_timer_.async_wait([&](const error_code& /*error*/) {
      if (acceptor_.is_open()) accept(service);
    });
  }

  void adopt(const std::shared_ptr<HttpConnection>& connection) {
    connections_.insert(connection);
    connection->start([this, connection] {
      asio::post(strand_, [this, connection] { connections_.erase(connection); });
    });
  }

  void wait_for_signal() {
    signals_.async_wait([this](const error_code& cancelled, int signal) {
      if (cancelled || stage_ == Stage::kStopped) return;
      wait_for_signal();
      const bool may_wait = stage_ == Stage::kServing && signal == SIGTERM;
      if (stage_ == Stage::kServing) drain();
      if (!may_wait) cut_off();
    });
  }

  /// Connections are still accepted, so that a probe or a request is told why it fails.
  void drain() {
    log_info("Shutting down");
    stage_ = Stage::kDraining;
    shutdown_.on_begin();
    after(shutdown_.timeout, &Listener::cut_off);
    const std::lock_guard lock(delay_mutex_);
    shutdown_delay_.reset();
  }

  void cut_off() {
    if (stage_ != Stage::kDraining) return;
    stage_ = Stage::kCuttingOff;
    shutdown_.on_timeout();
    after(kFarewellTime, &Listener::stop);
  }

  /// The I/O threads end by themselves once every connection has unwound.
  void stop() {
    stage_ = Stage::kStopped;
    shutdown_timer_.cancel();
    signals_.cancel();
    if (acceptor_.is_open() && !path_.empty()) unlink(path_.c_str());
    acceptor_.close();
    for (const auto& connection : connections_) connection->close();
  }

  void after(std::chrono::duration<double> time, void (Listener::*next)()) {
    shutdown_timer_.expires_after(std::chrono::ceil<std::chrono::milliseconds>(time));
    shutdown_timer_.async_wait([this, next](const error_code& cancelled) {
      if (!cancelled) (this->*next)();
    });
  }

  std::string path_;
  std::optional<TlsContext> tls_;
  HttpLimits limits_;
  asio::io_context io_;
  asio::strand<asio::io_context::executor_type> strand_ = asio::make_strand(io_);
  Acceptor acceptor_{strand_};
  asio::steady_timer retry_timer_{strand_};
  std::unordered_set<std::shared_ptr<HttpConnection>> connections_;

  asio::signal_set signals_{strand_};
  Shutdown shutdown_;
  Stage stage_ = Stage::kServing;
  asio::steady_timer shutdown_timer_{strand_};
  /// Unlike the rest, connections use these two. Each running request shares the pointer, and its
  /// last owner stops the server.
  std::mutex delay_mutex_;
  std::shared_ptr<void> shutdown_delay_;
};

HttpServer::HttpServer(const ListeningAddress& address, std::optional<TlsContext> tls,
                       HttpLimits limits)
    : listener_(std::make_unique<Listener>(address, std::move(tls), limits)) {}

HttpServer::~HttpServer() = default;

void HttpServer::run(const HttpHandler& handler, Shutdown shutdown, const HttpObserver& observer) {
  listener_->run(handler, std::move(shutdown), observer);
}

}  // namespace sailfin
