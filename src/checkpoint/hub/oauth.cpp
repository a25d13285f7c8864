#include "checkpoint/hub/oauth.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "checkpoint/hub/refusal.h"
#include "checkpoint/hub/retry.h"
#include "core/error.h"
#include "core/json.h"
#include "core/json_text.h"

namespace sailfin::hub {
namespace {

constexpr std::size_t kLargestAnswer = std::size_t{1} << 20;
constexpr std::chrono::seconds kLongestLifetime = std::chrono::years(100);

std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

/// The answer's JSON object, which has a text under `key`.
Json ask(HttpSession& session, HttpRequest request, const char* key, std::string_view purpose) {
  std::string body;
  request.timeout = session.settings().download_timeout;
  request.wants_any_body = true;
  request.on_body = [&](const Response& /*response*/, std::string_view piece) {
    if (body.size() > kLargestAnswer) throw HubError(request.url + " answered at endless length");
    body += piece;
  };
  const Response response = session.send(request);
  Json answer;
  try {
    answer = parse_json(body, "the answer");
  } catch (const Error&) {
    // The parser's message would quote the body, which may hold a secret.
    answer = Json::object();
  }
  if (!text_at(answer, key).empty()) return answer;

  std::string problem =
      fmt::format("{} answered HTTP {} to the request for {}",
                  request.url.substr(0, request.url.find('?')), response.status, purpose);
  for (const char* detail : {"error", "error_description"}) {
    if (const std::string text = text_at(answer, detail); !text.empty()) {
      problem += ": " + printable(text);
    }
  }
  throw_if_transient(response, problem);
  throw HubError(problem);
}

Grant ask_for_grant(HttpSession& session, HttpRequest::Post post, std::string_view purpose) {
  const Json answer =
      ask(session, {.url = session.settings().endpoint + "/oauth/token", .post = std::move(post)},
          "access_token", purpose);
  Grant grant = {.token = text_at(answer, "access_token"),
                 .refresh_token = text_at(answer, "refresh_token")};
  if (const auto seconds = answer.find("expires_in");
      seconds != answer.end() && seconds->is_number()) {
    grant.lifetime = std::chrono::seconds(static_cast<std::int64_t>(
        std::clamp<double>(seconds->get<double>(), 0, kLongestLifetime.count())));
  }
  return grant;
}

}  // namespace

Grant refresh_grant(HttpSession& session, const std::string& refresh_token,
                    const std::string& client) {
  return ask_for_grant(
      session,
      {.type = "application/x-www-form-urlencoded",
       .body = fmt::format("grant_type=refresh_token&refresh_token={}&client_id={}",
                           url_segment(refresh_token), url_segment(client))},
      "a new token");
}

Grant exchange_id_token(HttpSession& session, const std::string& id_token,
                        const std::string& resource) {
  const Json body = {{"grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"},
                     {"subject_token_type", "urn:ietf:params:oauth:token-type:id_token"},
                     {"subject_token", id_token},
                     {"resource", resource}};
  return ask_for_grant(session, {.type = "application/json", .body = to_text(body)},
                       "the token of HF_OIDC_RESOURCE");
}

std::string github_id_token(HttpSession& session, const std::string& url,
                            const std::string& token) {
  const std::string query =
      fmt::format("{}{}audience={}", url, url.find('?') == std::string::npos ? '?' : '&',
                  url_segment(session.settings().endpoint));
  return text_at(ask(session, {.url = query, .token = token}, "value",
                     "the ID token that HF_OIDC_RESOURCE needs"),
                 "value");
}

}  // namespace sailfin::hub
