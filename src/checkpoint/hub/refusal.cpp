#include "checkpoint/hub/refusal.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <optional>
#include <sstream>

#include "checkpoint/hub/retry.h"
#include "core/parse_number.h"

namespace sailfin::hub {
namespace {

using std::chrono::seconds;

constexpr int kUnauthorized = 401;
constexpr int kForbidden = 403;
constexpr int kNotFound = 404;
constexpr int kRequestTimeout = 408;
constexpr int kTooManyRequests = 429;
constexpr int kServerError = 500;

constexpr seconds kLongestPause = std::chrono::hours(1);
/// For a rate limit that does not say when it ends.
constexpr seconds kBlindPause{5};
constexpr std::size_t kLongestQuote = 500;

/// Until the last of the used-up quotas in a header such as `"api";r=0;t=20` is filled again.
std::optional<seconds> time_to_reset(std::string header) {
  std::erase_if(header, [](unsigned char c) { return std::isspace(c) != 0; });
  std::optional<seconds> longest;
  std::istringstream quotas(header);
  for (std::string quota; std::getline(quotas, quota, ',');) {
    const auto parameter = [&](const std::string& prefix) -> std::optional<std::int64_t> {
      const std::size_t start = quota.find(prefix);
      if (start == std::string::npos) return std::nullopt;
      const std::string_view rest = std::string_view(quota).substr(start + prefix.size());
      return parse_non_negative<std::int64_t>(rest.substr(0, rest.find(';')));
    };
    if (const auto time = parameter(";t="); time && parameter(";r=") == 0) {
      longest = std::max(longest.value_or(seconds()), seconds(*time));
    }
  }
  return longest;
}

/// What to do about a repo that this token, or the lack of one, does not open.
std::string token_fix(const Token& token) {
  if (!token.secret.empty()) {
    return fmt::format("check that your token ({}) is valid and may read it", token.origin);
  }
  return token.origin.empty() ? "set HF_TOKEN to a token that may read it"
                              : fmt::format("give a token to --hf-token, as {}", token.origin);
}

}  // namespace

std::string printable(std::string text) {
  text.resize(std::min(text.size(), kLongestQuote));
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

void throw_if_transient(const Response& response, const std::string& problem) {
  const int status = response.status;
  const bool is_limited = status == kTooManyRequests;
  if (!is_limited && status != kRequestTimeout && status < kServerError) return;
  const auto reset = is_limited ? time_to_reset(response.header("ratelimit")) : std::nullopt;
  const seconds pause = reset.value_or(response.retry_after);
  const std::string message = is_limited ? problem + ", as a rate limit is reached" : problem;
  if (pause > kLongestPause) {
    throw HubError(fmt::format("{}; try again in {} minutes", message,
                               std::chrono::ceil<std::chrono::minutes>(pause).count()));
  }
  // The header counts whole seconds, so the limit may last almost one more.
  if (reset) throw TransientError(message, pause + seconds(1));
  throw TransientError(message, is_limited && pause == seconds() ? kBlindPause : pause);
}

void throw_refusal(const Response& response, const std::string& url, const std::string& endpoint,
                   const std::string& repo, const Token& token) {
  const int status = response.status;
  const std::string code = response.header("x-error-code");
  const std::string words = printable(response.header("x-error-message"));
  const std::string answer = fmt::format("HTTP {}{}{}", status, words.empty() ? "" : ": ", words);
  const std::string problem = fmt::format("{} answered {}", url, answer);
  throw_if_transient(response, problem);

  const bool is_closed = status == kUnauthorized || status == kForbidden || status == kNotFound;
  if (!is_closed || code == "EntryNotFound") throw HubError(problem);
  if (token.defect) {
    throw HubError(
        fmt::format("{} refuses {} ({}), and {}", endpoint, repo, answer, *token.defect));
  }
  if (code == "GatedRepo") {
    throw HubError(fmt::format("{0} is gated: ask for access at {1}/{0}, then {2}", repo, endpoint,
                               token_fix(token)));
  }
  // Without a token the hub answers 401 for a missing model, so as not to reveal private ones.
  const bool is_missing = code == "RepoNotFound" || status == kNotFound ||
                          (status == kUnauthorized && token.secret.empty());
  if (is_missing) {
    throw HubError(fmt::format(
        "'{}' is not a folder here, and {} does not offer such a model ({}): check the spelling; "
        "if the model is private, {}",
        repo, endpoint, answer, token_fix(token)));
  }
  if (status == kUnauthorized) {
    throw HubError(fmt::format(
        "{} does not accept your token ({}), which may have expired or been revoked ({}); replace "
        "it, or run `hf auth login`",
        endpoint, token.origin, answer));
  }
  throw HubError(fmt::format("{} forbids reading {} ({}); if the model is still offered, {}",
                             endpoint, repo, answer, token_fix(token)));
}

}  // namespace sailfin::hub
