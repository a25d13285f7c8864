#include "checkpoint/hub/credentials.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "checkpoint/hub/http.h"
#include "checkpoint/hub/logins.h"
#include "checkpoint/hub/oauth.h"
#include "checkpoint/hub/retry.h"
#include "core/error.h"
#include "core/files.h"
#include "core/log.h"

namespace sailfin::hub {
namespace {

namespace fs = std::filesystem;

/// A login is renewed this early, so that it outlasts a download.
constexpr std::chrono::hours kLoginMargin{24};

std::string without_blanks(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  return text;
}

Token token_of_login(Login login, std::string origin, const Logins& logins,
                     const TokenSources& sources, HttpSession& session) {
  const auto ends_within = [&](std::chrono::seconds time) {
    return login.expires_at && *login.expires_at <= (unix_time() + time).count();
  };
  std::string trouble;
  if (!login.refresh_token.empty() && ends_within(kLoginMargin)) {
    try {
      login = logins.renew(login, [&](const std::string& refresh_token) {
        return refresh_grant(session, refresh_token, sources.oauth_client);
      });
    } catch (const Error& error) {
      trouble = fmt::format(" and could not be renewed ({})", error.what());
    }
  }
  Token token = {.secret = without_blanks(login.token), .origin = std::move(origin)};
  if (ends_within({})) {
    token.defect = fmt::format("{} has expired{}; run `hf auth login`, or give --hf-token",
                               token.origin, trouble);
  } else if (!trouble.empty()) {
    log_warning("The login expires within a day{}", trouble);
  }
  return token;
}

Token token_of_profile(const TokenSources& sources, HttpSession& session) {
  const std::string& profile = *sources.profile;
  const Logins logins(sources.file);
  if (const std::optional<Login> login = logins.of_profile(profile)) {
    return token_of_login(*login, fmt::format("the login of HF_PROFILE '{}'", profile), logins,
                          sources, session);
  }
  const std::vector<std::string> known = logins.profiles();
  const std::string problem = fmt::format(
      "HF_PROFILE is '{}', but {}; unset it, or add that profile with `hf auth login`", profile,
      known.empty() ? "no profile is stored"
                    : fmt::format("the stored profiles are {}", fmt::join(known, ", ")));
  log_warning("No token is sent: {}", problem);
  return {.defect = problem};
}

Token token_of_ci_job(const TokenSources& sources, HttpSession& session) {
  if (!sources.oidc_id_token && !(sources.github_url && sources.github_token)) {
    throw HubError(
        "HF_OIDC_RESOURCE is set, but nothing proves who this job is; set HF_OIDC_ID_TOKEN, give a "
        "GitHub workflow the permission `id-token: write`, or unset HF_OIDC_RESOURCE");
  }
  const std::string proof =
      sources.oidc_id_token ? *sources.oidc_id_token
                            : github_id_token(session, *sources.github_url, *sources.github_token);
  const Grant grant = exchange_id_token(session, proof, *sources.oidc_resource);
  Token token = {.secret = without_blanks(grant.token),
                 .origin = "the token granted for HF_OIDC_RESOURCE"};
  // Only GitHub gives a fresh proof. One from the variable ends before the token does.
  if (!sources.oidc_id_token && grant.lifetime) {
    token.stale_at = std::chrono::steady_clock::now() + *grant.lifetime / 2;
  }
  return token;
}

Token find_token(const TokenSources& sources, HttpSession& session) {
  if (sources.given) return {.secret = without_blanks(*sources.given), .origin = "--hf-token"};
  if (sources.turned_off_by) {
    return {.origin = fmt::format("no token is sent because of {}", *sources.turned_off_by)};
  }
  if (sources.profile) return token_of_profile(sources, session);
  if (sources.oidc_resource) return token_of_ci_job(sources, session);
  if (std::string secret = without_blanks(sources.variable.value_or("")); !secret.empty()) {
    return {.secret = std::move(secret), .origin = sources.variable_name};
  }
  std::error_code ignored;
  if (!sources.file || !fs::is_regular_file(*sources.file, ignored)) return {};
  const std::string secret = without_blanks(read_text_file(*sources.file));
  if (secret.empty()) return {};
  const Logins logins(sources.file);
  return token_of_login(logins.with_token(secret).value_or(Login{.token = secret}),
                        fmt::format("the login in {}", sources.file->string()), logins, sources,
                        session);
}

}  // namespace

Credentials::Credentials(TokenSources sources) : sources_(std::move(sources)) {}

Token Credentials::token(HttpSession& session) {
  const std::lock_guard lock(mutex_);
  if (!token_ || std::chrono::steady_clock::now() >= token_->stale_at) {
    token_ = find_token(sources_, session);
  }
  return *token_;
}

}  // namespace sailfin::hub
