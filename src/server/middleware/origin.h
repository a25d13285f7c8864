#pragma once

#include <string>
#include <string_view>

#include "server/http/http.h"

namespace sailfin {

/// Where a web page comes from, in lower case and without a port that is its scheme's default.
struct Origin {
  /// Whatever has no scheme, as `null` and `*` have not, is only a host.
  static Origin parse(std::string_view url);

  bool operator==(const Origin&) const = default;

  std::string scheme;
  std::string host;
  std::string port;
};

/// Whether the page that made this request was served by this server, or from the browser's
/// machine.
bool is_own_or_local_page(const Origin& origin, const HttpRequest& request);

}  // namespace sailfin
