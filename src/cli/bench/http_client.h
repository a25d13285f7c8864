#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/statistics.h"

namespace sailfin::bench {

struct HttpOutcome {
  /// Zero if no response came.
  int status = 0;
  /// Empty after a whole response with a status of 2xx.
  std::string error;
  /// The start of the body of a response with another status.
  std::string refusal;
};

struct HttpCall {
  std::string url;
  /// JSON to POST. Without it the call is a GET.
  std::optional<std::string> body;
  /// Gets the body of a successful response, piece by piece. Neither callback may throw.
  std::function<void(std::string_view)> on_data;
  std::function<void(HttpOutcome)> on_end;
};

/// Runs thousands of calls at once on the caller's thread, each on a connection of its own, which
/// later calls reuse. It uses no proxy and follows no redirect: either would be part of the
/// figures.
class HttpClient {
 public:
  /// Each header is a line such as "Name: value".
  explicit HttpClient(const std::vector<std::string>& headers);
  ~HttpClient();

  void start(HttpCall call);
  /// Waits for the network, until `deadline` at the most, and runs the callbacks that are due.
  void poll(Clock::time_point deadline);

  /// Closes the connections of all open calls, whose callbacks then never run.
  void cancel_all();

  /// Makes one call and waits for its end, appending the response to `reply`.
  HttpOutcome fetch(std::string url, std::optional<std::string> body, std::string& reply);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace sailfin::bench
