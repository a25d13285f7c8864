#include "server/access.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "server/api_error.h"

namespace sailfin {
namespace {

constexpr auto kOpenPaths = std::to_array<std::string_view>({"/", "/health", "/ping", "/metrics"});

class WithHeaders final : public HttpResponse {
 public:
  WithHeaders(std::unique_ptr<HttpResponse> response, HttpHeaders headers)
      : response_(std::move(response)), headers_(std::move(headers)) {}

  std::optional<ResponsePart> take() override {
    std::optional<ResponsePart> part = response_->take();
    if (!part) return part;
    for (auto& header : std::exchange(headers_, {})) part->headers.push_back(std::move(header));
    return part;
  }

 private:
  std::unique_ptr<HttpResponse> response_;
  HttpHeaders headers_;
};

bool has_key(const HttpRequest& request, const std::vector<std::string>& keys) {
  constexpr std::string_view kScheme = "bearer ";
  std::string_view given = request.header("authorization");
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  if (!std::ranges::equal(given.substr(0, kScheme.size()), kScheme, {}, lower)) return false;
  given.remove_prefix(kScheme.size());
  return std::ranges::any_of(keys, [&](std::string_view key) {
    return key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0;
  });
}

/// A browser asks this before a request, and sends no key with it.
bool is_preflight(const HttpRequest& request) {
  return request.method == "OPTIONS" && !request.header("access-control-request-method").empty();
}

HttpHeaders headers_for(const HttpRequest& request, const AccessRules& rules) {
  HttpHeaders headers;
  if (const std::string_view id = request.header("x-request-id"); !id.empty()) {
    headers.emplace_back("X-Request-Id", id);
  }
  const std::string_view origin = request.header("origin");
  const auto allows = [&](std::string_view entry) { return entry == "*" || entry == origin; };
  if (origin.empty() || std::ranges::none_of(rules.allowed_origins, allows)) return headers;
  headers.emplace_back("Access-Control-Allow-Origin", origin);
  headers.emplace_back("Vary", "Origin");
  if (!is_preflight(request)) return headers;
  headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
  headers.emplace_back("Access-Control-Allow-Headers",
                       request.header("access-control-request-headers"));
  return headers;
}

std::optional<ResponsePart> own_answer(const HttpRequest& request, const AccessRules& rules) {
  if (is_preflight(request)) return ResponsePart{.content_type = "text/plain"};
  const bool is_open = rules.api_keys.empty() || std::ranges::count(kOpenPaths, request.path) > 0;
  if (is_open || has_key(request, rules.api_keys)) return std::nullopt;
  ResponsePart refusal =
      error_response(HttpStatus::kUnauthorized,
                     "the API key is missing or wrong: send 'Authorization: Bearer KEY'");
  refusal.headers.emplace_back("WWW-Authenticate", "Bearer");
  return refusal;
}

}  // namespace

HttpHandler with_access_rules(HttpHandler handler, AccessRules rules) {
  return [handler = std::move(handler), rules = std::move(rules)](
             const HttpRequest& request, const Wake& wake) -> std::unique_ptr<HttpResponse> {
    std::optional<ResponsePart> answer = own_answer(request, rules);
    std::unique_ptr<HttpResponse> response =
        answer ? std::make_unique<ReadyResponse>(std::move(*answer)) : handler(request, wake);
    return std::make_unique<WithHeaders>(std::move(response), headers_for(request, rules));
  };
}

}  // namespace sailfin
