// Serves with limits that a test can reach in a moment: `http_probe [CERTIFICATE KEY]`.

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "core/log.h"
#include "server/http/http_server.h"

namespace sailfin {
namespace {

using namespace std::chrono_literals;

constexpr HttpLimits kLimits = {.all_body_bytes = 4 << 20,
                                .connections = 16,
                                .surplus_connections = 4,
                                .surplus_head_time = 200ms,
                                .handshake_time = 1000ms,
                                .head_time = 1000ms,
                                .body_time = 1000ms,
                                .body_bytes_per_second = 100,
                                .idle_time = 2000ms,
                                .write_time = 1000ms};

class EndlessResponse final : public HttpResponse {
 public:
  ~EndlessResponse() override { log_info("An endless response was dropped"); }
  std::optional<ResponsePart> take() override {
    return ResponsePart{.body = std::string(1 << 20, 'x'), .is_last = false};
  }
};

std::unique_ptr<HttpResponse> handle(const HttpRequest& request, const Wake& /*wake*/) {
  if (request.path == "/endless") return std::make_unique<EndlessResponse>();
  if (request.path == "/slow") {
    log_info("A slow handler has begun");
    std::this_thread::sleep_for(1500ms);
  }
  return std::make_unique<ReadyResponse>(ResponsePart{.body = std::to_string(request.body.size())});
}

}  // namespace
}  // namespace sailfin

int main(int argc, char** argv) {
  std::optional<sailfin::TlsContext> tls;
  if (argc == 3) tls.emplace(argv[1], argv[2]);
  sailfin::HttpServer({.host = "127.0.0.1"}, std::move(tls), sailfin::kLimits).run(sailfin::handle);
}
