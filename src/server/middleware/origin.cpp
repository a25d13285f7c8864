#include "server/middleware/origin.h"

#include <arpa/inet.h>

#include <algorithm>

#include "core/ascii.h"

namespace sailfin {
namespace {

/// Browsers never ask a name server for these.
bool is_loopback(const std::string& host) {
  if (host == "localhost" || host.ends_with(".localhost") || host == "[::1]") return true;
  in_addr address = {};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 &&
         ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool is_address(const std::string& host) {
  in_addr address = {};
  return host.starts_with('[') || inet_pton(AF_INET, host.c_str(), &address) == 1;
}

}  // namespace

Origin Origin::parse(std::string_view url) {
  constexpr std::string_view kSeparator = "://";
  std::string text = lower_case(url);
  const std::size_t scheme_end = text.find(kSeparator);
  if (scheme_end == std::string::npos) return {.host = text};
  Origin origin = {.scheme = text.substr(0, scheme_end)};
  text.erase(0, scheme_end + kSeparator.size());
  text.erase(std::min(text.find('/'), text.size()));
  const std::size_t colon = text.ends_with(']') ? std::string::npos : text.rfind(':');
  origin.host = text.substr(0, colon);
  if (colon != std::string::npos) origin.port = text.substr(colon + 1);
  if (origin.port == (origin.scheme == "https" ? "443" : "80")) origin.port.clear();
  return origin;
}

bool is_own_or_local_page(const Origin& origin, const HttpRequest& request) {
  if (origin.scheme.empty()) return false;
  if (is_loopback(origin.host)) return true;
  // No script can set this header. The page may be behind a proxy that changes Host, and under TLS
  // its name cannot have been pointed here by a stranger, who has no certificate on this server.
  if (origin.scheme == "https" && request.header("sec-fetch-site") == "same-origin") return true;
  // Anyone can point a name at 127.0.0.1 once their page has loaded, which is DNS rebinding.
  if (request.is_on_loopback && !is_address(origin.host)) return false;
  return origin == Origin::parse(origin.scheme + "://" + std::string(request.header("host")));
}

}  // namespace sailfin
