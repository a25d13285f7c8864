#include "server/middleware/heartbeat.h"

#include <utility>

#include "server/api.h"
#include "server/middleware/with_head.h"

namespace sailfin {
namespace {

constexpr std::chrono::seconds kPingInterval(10);
constexpr std::string_view kComment = ": keep-alive\n\n";

}  // namespace

HttpHandler with_heartbeats(HttpHandler handler, std::chrono::duration<double> interval) {
  const auto asked = std::chrono::ceil<std::chrono::milliseconds>(interval);
  return [handler = std::move(handler), asked](const HttpRequest& request,
                                               const Wake& wake) -> std::unique_ptr<HttpResponse> {
    const std::string_view ping = policy_of(request).protocol->ping;
    const bool is_asked = asked.count() > 0;
    if (ping.empty() && !is_asked) return handler(request, wake);
    const Heartbeat heartbeat = {ping.empty() ? kComment : ping, is_asked ? asked : kPingInterval};
    return std::make_unique<WithHead>(
        handler(request, wake), [heartbeat](ResponsePart& head) { head.heartbeat = heartbeat; });
  };
}

}  // namespace sailfin
