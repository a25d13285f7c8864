#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/settings.h"

namespace sailfin::hub {

struct Response {
  int status = 0;
  /// Names are in lower case.
  std::map<std::string, std::string> headers;
  /// Zero without that header.
  std::chrono::seconds retry_after{};

  bool ok() const;
  /// The body starts at the byte that was asked for, and not at the first.
  bool is_partial() const;
  /// Empty if the header is absent.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  struct Post {
    std::string type;
    std::string body;
  };

  std::string url;
  /// Goes only to the scheme, host and port of `url`. Empty sends none.
  std::string token;
  /// It holds a secret, so no redirect is followed.
  std::optional<Post> post;
  /// The longest silence to put up with.
  std::chrono::seconds timeout{};
  std::int64_t first_byte = 0;
  /// A redirect that has this header is the answer, and is not followed.
  std::string final_header;
  /// Gets the body of a successful response, piece by piece. Without it the request is a HEAD.
  std::function<void(const Response&, std::string_view)> on_body;
  /// `on_body` gets that of a failure too.
  bool wants_any_body = false;
};

/// Keeps its connections open between requests. For one thread at a time.
class HttpSession {
 public:
  explicit HttpSession(const Settings& settings);

  const Settings& settings() const { return settings_; }

  /// Follows redirects. Throws HubError if no whole response arrives; any status counts as one.
  Response send(const HttpRequest& request);

 private:
  const Settings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// Percent-encodes `text` as one segment of a URL's path.
std::string url_segment(const std::string& text);

}  // namespace sailfin::hub
