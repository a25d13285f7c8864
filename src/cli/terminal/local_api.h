#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/http/http.h"

namespace sailfin::terminal {

/// Calls a server's handler with no socket in between. One thread may use it.
class LocalApi {
 public:
  /// The caller's name for a request.
  using Ticket = std::int64_t;
  struct Arrival {
    Ticket ticket = 0;
    ResponsePart part;
  };

  /// `check_health` runs in every wait. It throws, or ends the process, if no reply can come.
  LocalApi(HttpHandler handler, std::function<void()> check_health);

  /// `default_seed` is that of HttpRequest.
  void post(Ticket ticket, std::string path, std::string body,
            std::optional<std::uint64_t> default_seed = std::nullopt);
  /// What has come of the requests. It gives up after kInterruptionPeriod.
  std::vector<Arrival> wait();
  void cancel(Ticket ticket) { responses_.erase(ticket); }
  std::size_t unfinished() const { return responses_.size(); }

 private:
  void wake(Ticket ticket);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Ticket> woken_;
  HttpHandler handler_;
  std::function<void()> check_health_;
  /// Last, because they wake for as long as they live.
  std::map<Ticket, std::unique_ptr<HttpResponse>> responses_;
};

}  // namespace sailfin::terminal
