#include "server/middleware/load_report.h"

#include <fmt/core.h>

#include <utility>

#include "core/ascii.h"
#include "server/middleware/with_head.h"

namespace sailfin {
namespace {

std::string report_of(const EngineStats& load, bool is_json) {
  if (is_json) {
    return fmt::format(
        R"(JSON {{"named_metrics": {{"kv_cache_usage_perc": {}, "num_requests_waiting": {}}}}})",
        load.kv_cache_usage, load.waiting);
  }
  return fmt::format(
      "TEXT named_metrics.kv_cache_usage_perc={}, named_metrics.num_requests_waiting={}",
      load.kv_cache_usage, load.waiting);
}

}  // namespace

HttpHandler with_load_reports(HttpHandler handler, const Engine& engine) {
  return [handler = std::move(handler), &engine](
             const HttpRequest& request, const Wake& wake) -> std::unique_ptr<HttpResponse> {
    const std::string format = lower_case(request.header("endpoint-load-metrics-format"));
    if (format != "text" && format != "json") return handler(request, wake);
    return std::make_unique<WithHead>(
        handler(request, wake), [&engine, format](ResponsePart& head) {
          head.headers.emplace_back("endpoint-load-metrics",
                                    report_of(engine.stats(), format == "json"));
        });
  };
}

}  // namespace sailfin
