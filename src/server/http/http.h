#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sailfin {

enum class HttpStatus {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kRequestTimeout = 408,
  kContentTooLarge = 413,
  kHeadersTooLarge = 431,
  kInternalError = 500,
  kUnavailable = 503,
};

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  /// Decoded, and without the query.
  std::string path;
  std::string body;
  /// With names in lower case.
  HttpHeaders headers;
  /// Whether it came to a loopback address.
  bool is_on_loopback = false;
  /// From a caller within the process: what the draws follow from if the body has no seed.
  std::optional<std::uint64_t> default_seed;

  /// Empty if there is none.
  std::string_view header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return {};
  }
};

/// What a refusal or a failure says, in the shape of no protocol.
struct ApiError {
  HttpStatus status = HttpStatus::kBadRequest;
  std::string message;
  /// The request field at fault, or empty if there is no single one.
  std::string param;
};

/// What a stream gets whenever it has been silent for so long.
struct Heartbeat {
  /// Static.
  std::string_view text;
  std::chrono::milliseconds interval;
};

/// A whole response, or a piece of a streamed one. The first piece sets the status and headers.
struct ResponsePart {
  HttpStatus status = HttpStatus::kOk;
  std::string content_type = "application/json";
  HttpHeaders headers;
  std::string body;
  bool is_last = true;
  /// Set if the body is nothing but this error.
  std::optional<ApiError> error;
  /// Counts only in the first piece.
  std::optional<Heartbeat> heartbeat;
  /// Static. If the server is too busy for the request: what is full, as a label of a metric.
  std::string_view refusal;
};

/// What became of a request. It has nothing of either body.
struct HttpExchange {
  /// As in nginx: the client left before any response.
  static constexpr int kClientLeft = 499;

  /// Null if it could not be read.
  const HttpRequest* request = nullptr;
  /// An IP address, or empty.
  std::string_view client;
  int status = kClientLeft;
  /// As in ResponsePart.
  std::string_view refusal;
  /// Whether the response got to its last part.
  bool is_complete = false;
  /// Since the request was read.
  std::chrono::duration<double> time{0};
};

/// Called on an I/O thread, once for each request, before the client can see its response end.
using HttpObserver = std::function<void(const HttpExchange&)>;

/// The connection pulls from this whenever it can write, so whatever piles up during one write
/// leaves in the next. It is destroyed after its last part, or as soon as the client has gone.
class HttpResponse {
 public:
  virtual ~HttpResponse() = default;
  /// All that is ready. After returning nothing, it need not be asked again until a Wake.
  virtual std::optional<ResponsePart> take() = 0;
};

class ReadyResponse final : public HttpResponse {
 public:
  explicit ReadyResponse(ResponsePart whole) : whole_(std::move(whole)) {}
  std::optional<ResponsePart> take() override { return std::move(whole_); }

 private:
  ResponsePart whole_;
};

/// Says that a response has more to take. It does not block, and any thread may call it for as
/// long as that response lives.
using Wake = std::function<void()>;

/// Called on many threads at once. A request with a body gets a worker thread; one without, such
/// as a health probe, must be quick, for it is handled on an I/O thread and never waits in line.
using HttpHandler = std::function<std::unique_ptr<HttpResponse>(const HttpRequest&, const Wake&)>;

}  // namespace sailfin
