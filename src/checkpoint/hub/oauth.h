#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "checkpoint/hub/http.h"

// The requests that give tokens. Each is one attempt, and throws HubError without any secret in it.
namespace sailfin::hub {

struct Grant {
  std::string token;
  /// Empty if the old one stays good.
  std::string refresh_token;
  std::optional<std::chrono::seconds> lifetime;
};

/// RFC 6749, section 6.
Grant refresh_grant(HttpSession& session, const std::string& refresh_token,
                    const std::string& client);

/// RFC 8693.
Grant exchange_id_token(HttpSession& session, const std::string& id_token,
                        const std::string& resource);

/// Asks GitHub Actions to vouch for this job to the hub.
std::string github_id_token(HttpSession& session, const std::string& url, const std::string& token);

}  // namespace sailfin::hub
