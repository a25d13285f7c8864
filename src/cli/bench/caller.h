#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "cli/bench/http_client.h"
#include "cli/bench/load.h"

namespace sailfin::bench {

/// Sends requests to one route and times their replies. It is the client's only user while it
/// lives, and hangs up on the requests that are still open at its end.
class Caller {
 public:
  Caller(HttpClient& client, std::string url, bool is_streamed);
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller();

  /// `input_len` counts unless the server tells another. `on_end` runs within a later `poll`.
  void send(std::string body, std::int64_t input_len, std::function<void(RequestRecord)> on_end);
  void poll(Clock::time_point deadline) { client_.poll(deadline); }
  /// Of what distorts the figures since the first request.
  void warn() const;

 private:
  HttpClient& client_;
  const std::string url_;
  const bool is_streamed_;
  bool lacks_usage_ = false;
  std::optional<Clock::time_point> start_;
  double busy_at_start_ = 0;
};

}  // namespace sailfin::bench
