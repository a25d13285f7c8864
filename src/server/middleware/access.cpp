#include "server/middleware/access.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/ascii.h"
#include "core/constant_time.h"
#include "server/api.h"
#include "server/api_error.h"
#include "server/middleware/origin.h"
#include "server/middleware/with_head.h"
#include "server/reply/random_id.h"

namespace sailfin {
namespace {

bool is_key(std::string_view given, const std::vector<std::string>& keys) {
  return !given.empty() &&
         std::ranges::any_of(keys, [&](std::string_view key) { return are_equal(key, given); });
}

/// Anthropic's clients may send both headers, and have another service's key in one of them.
bool has_key(const HttpRequest& request, const std::vector<std::string>& keys) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view authorization = request.header("authorization");
  const bool is_bearer = lower_case(authorization.substr(0, kScheme.size())) == kScheme;
  return (is_bearer && is_key(authorization.substr(kScheme.size()), keys)) ||
         is_key(request.header("x-api-key"), keys);
}

/// A browser asks this before a request, and sends no key with it.
bool is_preflight(const HttpRequest& request) {
  return request.method == "OPTIONS" && !request.header("access-control-request-method").empty();
}

/// What a request's sender may do, as far as it is a web page.
enum class Page { kNone, kAllowed, kForeign };

Page page_of(const HttpRequest& request, const AccessRules& rules) {
  const bool allows_all = std::ranges::count(rules.allowed_origins, "*") > 0;
  if (request.header("origin").empty()) {
    // An image or a link names no origin. Its page cannot read the reply, but a GET can act.
    const bool is_foreign = request.header("sec-fetch-site") == "cross-site";
    return is_foreign && !allows_all && policy_of(request).needs_key ? Page::kForeign : Page::kNone;
  }
  const Origin origin = Origin::parse(request.header("origin"));
  const bool is_listed = std::ranges::count(rules.allowed_origins, origin, Origin::parse) > 0;
  if (allows_all || is_listed || is_own_or_local_page(origin, request)) return Page::kAllowed;
  // Any page may bring a key, unless there is a list of those that may.
  if (rules.api_keys.empty() || !rules.allowed_origins.empty()) return Page::kForeign;
  return is_preflight(request) || has_key(request, rules.api_keys) ? Page::kAllowed
                                                                   : Page::kForeign;
}

HttpHeaders headers_for(const HttpRequest& request, const AccessRules& rules, Page page) {
  constexpr std::size_t kIdLength = 32;
  HttpHeaders headers;
  const std::string_view given = request.header("x-request-id");
  const bool has_id = !given.empty() || rules.makes_request_ids;
  const std::string_view own_header = policy_of(request).protocol->id_header;
  if (has_id || !own_header.empty()) {
    const std::string id = given.empty() ? random_id(kIdLength) : std::string(given);
    if (has_id) headers.emplace_back("X-Request-Id", id);
    if (!own_header.empty()) headers.emplace_back(own_header, id);
  }
  if (page != Page::kNone) headers.emplace_back("Vary", "Origin");
  if (page != Page::kAllowed) return headers;
  headers.emplace_back("Access-Control-Allow-Origin", request.header("origin"));
  if (!is_preflight(request)) return headers;
  headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
  headers.emplace_back("Access-Control-Allow-Headers",
                       request.header("access-control-request-headers"));
  return headers;
}

ResponsePart refusal_of_page(const HttpRequest& request, const AccessRules& rules) {
  const std::string_view origin = request.header("origin");
  return error_response(
      HttpStatus::kForbidden,
      fmt::format("a web page of {:.200} may not call this server; start the server with that "
                  "origin in --allowed-origins{}",
                  origin.empty() ? "another site" : origin,
                  rules.api_keys.empty() ? "" : ", or send a valid API key"));
}

std::optional<ResponsePart> own_answer(const HttpRequest& request, const AccessRules& rules,
                                       Page page) {
  if (has_key(request, rules.api_keys) && !is_preflight(request)) return std::nullopt;
  if (page == Page::kForeign) return refusal_of_page(request, rules);
  if (is_preflight(request)) return ResponsePart{.content_type = "text/plain"};
  if (rules.api_keys.empty() || !policy_of(request).needs_key) return std::nullopt;
  ResponsePart refusal = error_response(
      HttpStatus::kUnauthorized,
      "the API key is missing or wrong: send 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
  refusal.headers.emplace_back("WWW-Authenticate", "Bearer");
  return refusal;
}

}  // namespace

HttpHandler with_access_rules(HttpHandler handler, AccessRules rules) {
  return [handler = std::move(handler), rules = std::move(rules)](
             const HttpRequest& request, const Wake& wake) -> std::unique_ptr<HttpResponse> {
    const Page page = page_of(request, rules);
    std::optional<ResponsePart> answer = own_answer(request, rules, page);
    std::unique_ptr<HttpResponse> response =
        answer ? std::make_unique<ReadyResponse>(std::move(*answer)) : handler(request, wake);
    return std::make_unique<WithHead>(
        std::move(response), [headers = headers_for(request, rules, page)](ResponsePart& head) {
          head.headers.insert(head.headers.end(), headers.begin(), headers.end());
        });
  };
}

}  // namespace sailfin
