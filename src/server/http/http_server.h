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

class HttpServer {
 public:
  /// Binds the address, so that a busy port is found early, but refuses connections until run().
  /// Port 0 picks a free one. With `tls` it speaks only HTTPS. Throws Error.
  HttpServer(const std::string& host, int port, std::optional<TlsContext> tls = std::nullopt,
             HttpLimits limits = {});
  ~HttpServer();

  /// Logs the URL and serves until SIGINT or SIGTERM. No response outlives the call.
  void run(const HttpHandler& handler, Shutdown shutdown = {});

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace sailfin
