#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "server/http/http.h"

namespace sailfin {

/// Threads for the handlers that may wait for seconds, so that they hold up no other request.
class BlockingPool {
 public:
  /// Must not throw. The token says that its client has gone.
  using Handler = std::function<std::unique_ptr<HttpResponse>(const Wake&, const std::stop_token&)>;

  BlockingPool();
  /// Stops and waits for the handlers that have begun, and drops the rest.
  ~BlockingPool();

  /// The result stands in for the handler's response. Destroying it early cancels the handler.
  std::unique_ptr<HttpResponse> run(Handler handler, const Wake& wake);

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

}  // namespace sailfin
