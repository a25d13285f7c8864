#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/http.h"
#include "server/tls.h"

namespace sailfin {

class HttpServer {
 public:
  /// Binds the address, so that a busy port is found early, but refuses connections until run().
  /// Port 0 picks a free one. With `tls` it speaks only HTTPS. Throws Error.
  HttpServer(const std::string& host, int port, std::optional<TlsContext> tls = std::nullopt);
  ~HttpServer();

  /// Logs the URL and serves until SIGINT or SIGTERM. No response outlives the call.
  void run(const HttpHandler& handler);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace sailfin
