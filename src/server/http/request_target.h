#pragma once

#include <string>
#include <string_view>

namespace sailfin {

/// What the target of an HTTP request names. It is a path, or a whole URL as proxies get one.
struct RequestTarget {
  /// The URL's host and port, which count in place of the Host header. Empty for a path.
  std::string authority;
  /// Without the query, and with each %XX decoded.
  std::string path;
};

RequestTarget parse_target(std::string_view target);

/// Without the doubled and trailing slashes that clients leave when they join a base URL to a
/// route.
std::string without_spare_slashes(std::string_view path);

}  // namespace sailfin
