#pragma once

#include <chrono>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

namespace sailfin::hub {

class HttpSession;

/// The places where huggingface_hub looks for a token, from the first to the last.
struct TokenSources {
  /// Of --hf-token.
  std::optional<std::string> given;
  /// What keeps all the sources below from being used, such as a variable's name.
  std::optional<std::string> turned_off_by;
  std::optional<std::string> profile;

  /// A CI job trades the proof of who it is for a token of this repo or user.
  std::optional<std::string> oidc_resource;
  std::optional<std::string> oidc_id_token;
  /// Where GitHub Actions gives out such a proof.
  std::optional<std::string> github_url;
  std::optional<std::string> github_token;

  std::string variable_name;
  std::optional<std::string> variable;
  /// Of the active login.
  std::optional<std::filesystem::path> file;
  /// Names the client to which a login was granted.
  std::string oauth_client;
};

struct Token {
  /// Empty if none is sent.
  std::string secret;
  /// Where it comes from, or why there is none.
  std::string origin;
  /// Why it is known not to work, with the fix.
  std::optional<std::string> defect;
  std::chrono::steady_clock::time_point stale_at = std::chrono::steady_clock::time_point::max();
};

/// Finds the token when it is first needed, and renews it. Any thread may use it.
class Credentials {
 public:
  explicit Credentials(TokenSources sources);

  /// Throws HubError if a token that was asked for cannot be had.
  Token token(HttpSession& session);

 private:
  TokenSources sources_;
  std::mutex mutex_;
  std::optional<Token> token_;
};

}  // namespace sailfin::hub
