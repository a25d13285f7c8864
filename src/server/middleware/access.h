#pragma once

#include <string>
#include <vector>

#include "server/http/http.h"

namespace sailfin {

struct AccessRules {
  /// If there are any, every route but the probes and the metrics needs one as a bearer token.
  std::vector<std::string> api_keys;
  /// The web origins whose pages may call the server, beside its own and local ones. "*" is all.
  std::vector<std::string> allowed_origins;
  /// Whether a response gets an X-Request-Id even if its request has none.
  bool makes_request_ids = false;
};

/// Puts API keys and the rules for web pages before `handler`, and repeats a request's X-Request-Id
/// in its response. A protocol with a header of its own for that always gets an id.
HttpHandler with_access_rules(HttpHandler handler, AccessRules rules);

}  // namespace sailfin
