#include "server/metrics/exchange_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/log_format.h"
#include "server/api.h"
#include "server/metrics/metrics.h"
#include "server/middleware/root_path.h"

namespace sailfin {
namespace {

constexpr const char* kNone = "none";

/// A client must not be able to make series without end.
std::string method_of(const HttpRequest* request) {
  constexpr auto kKnown = std::to_array<std::string_view>({"HEAD", "GET", "POST", "OPTIONS"});
  return request != nullptr && std::ranges::count(kKnown, request->method) > 0 ? request->method
                                                                               : kNone;
}

/// Empty unless it looks like one.
std::string_view id_of(const HttpRequest* request) {
  constexpr std::size_t kMostBytes = 256;
  const std::string_view id = request != nullptr ? request->header("x-request-id") : "";
  const auto is_plain = [](char letter) { return letter > ' ' && letter <= '~'; };
  return id.size() <= kMostBytes && std::ranges::all_of(id, is_plain) ? id : "";
}

void log_exchange(const HttpExchange& exchange, std::string_view method, std::string_view route) {
  const std::string_view id = id_of(exchange.request);
  const double seconds = exchange.time.count();
  log_with_fields(
      fmt::format("{} {} {} {} {:.3f} s{}{}{}", exchange.client.empty() ? "-" : exchange.client,
                  method, route, exchange.status, seconds, exchange.is_complete ? "" : ", cut off",
                  id.empty() ? "" : ", id ", id),
      {{"client", exchange.client},
       {"method", method},
       {"route", route},
       {"status", exchange.status},
       {"seconds", seconds},
       {"outcome", exchange.is_complete ? "complete" : "cut_off"},
       {"request_id", id}});
}

}  // namespace

HttpObserver observe_exchanges(std::shared_ptr<Metrics> metrics, AccessLog log, std::string root) {
  return [metrics = std::move(metrics), log = std::move(log),
          root = std::move(root)](const HttpExchange& exchange) {
    const HttpRequest* request = exchange.request;
    const std::string method = method_of(request);
    const std::string route =
        request != nullptr ? route_named_by(without_root(request->path, root)).value_or(kNone)
                           : kNone;
    const std::string code = std::to_string(exchange.status);
    metrics
        ->counter("http_requests_total", "HTTP requests that have ended.",
                  {{"handler", route},
                   {"method", method},
                   {"status", code.substr(0, 1) + "xx"},
                   {"code", code}})
        .Increment();
    if (!exchange.refusal.empty()) metrics->refusals(std::string(exchange.refusal)).Increment();
    if (log.is_on && std::ranges::count(log.quiet_routes, route) == 0) {
      log_exchange(exchange, method, route);
    }
  };
}

}  // namespace sailfin
