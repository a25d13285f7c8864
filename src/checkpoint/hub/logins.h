#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/oauth.h"

namespace sailfin::hub {

struct Login {
  std::string name;
  std::string token;
  // Only a login through the browser has these.
  std::string refresh_token;
  std::optional<std::int64_t> expires_at;
};

inline std::chrono::seconds unix_time() {
  return std::chrono::floor<std::chrono::seconds>(
      std::chrono::system_clock::now().time_since_epoch());
}

/// What `hf auth login` has saved: the active token in a file of its own, and beside it all logins
/// in `stored_tokens`, an INI file with a section for each.
class Logins {
 public:
  /// A file that is missing or cannot be read holds no login.
  explicit Logins(const std::optional<std::filesystem::path>& token_file);

  std::vector<std::string> profiles() const;
  std::optional<Login> of_profile(const std::string& profile) const;
  std::optional<Login> with_token(const std::string& token) const;

  /// Trades the refresh token for a grant and saves that, under huggingface_hub's lock: the hub
  /// may take a refresh token only once. Throws Error.
  Login renew(const Login& login, const std::function<Grant(const std::string&)>& refresh) const;

 private:
  std::filesystem::path token_file_;
  std::filesystem::path path_;
  std::vector<Login> logins_;
};

}  // namespace sailfin::hub
