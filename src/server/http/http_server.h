#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/http/http.h"
#include "server/http/http_limits.h"
#include "server/http/tls.h"

namespace sailfin {

/// SIGTERM lets the running requests finish for up to `timeout`. SIGINT, and a second signal of
/// either kind, do not wait for them.
struct Shutdown {
  std::chrono::duration<double> timeout{0};
  /// At the first signal. Requests still reach the handler, which is to refuse new work.
  std::function<void()> on_begin = [] {};
  /// When the time is up. The responses then have a moment to end.
  std::function<void()> on_timeout = [] {};
};

struct ListeningAddress {
  std::string host;
  /// Zero picks a free one.
  int port = 0;
  /// That of a Unix domain socket, which then takes the place of the others; or empty.
  std::string path;
};

class HttpServer {
 public:
  /// Binds the address, so that a busy port is found early, but refuses connections until run().
  /// With `tls` it speaks only HTTPS. Throws Error.
  HttpServer(const ListeningAddress& address, std::optional<TlsContext> tls = std::nullopt,
             HttpLimits limits = {});
  ~HttpServer();

  /// Logs the URL and serves until SIGINT or SIGTERM. No response outlives the call.
  void run(const HttpHandler& handler, Shutdown shutdown = {}, const HttpObserver& observer = {});

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace sailfin
